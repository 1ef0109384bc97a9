"""Read tables that describe images: a source's own, or a metadata file among its images."""

import codecs
import csv
import io
import json
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, Literal

from latentry.data.records import source_of_records
from latentry.data.selection import Selection
from latentry.data.source import Facts, Source
from latentry.data.statuses import TABLE_SUFFIXES, Unreadable, is_metadata, is_named_as_image, suffix
from latentry.errors import UserError

Columns = Mapping[Literal["image", "label", "split", "group", "caption"], str | None]  # `data.columns`
CAPTION_BYTES = 1 << 16
USUAL_NAMES = {
    "image": ("file_name", "filename", "image", "img", "path", "image_path", "file_path", "filepath", "file"),
    "label": ("label", "class", "category"),
    "split": ("split",),
    "group": ("group", "group_id", "patient", "patient_id"),
    "caption": ("caption", "text", "prompt", "captions"),
}


def find_columns(header: Iterable[str], columns: Columns, table: str, required: bool = True) -> dict[str, str]:
    """Return the name of the column in each role: as `columns` says, or else a usual one. Case does not matter."""
    names, found = {name.strip().lower(): name for name in header}, {}
    chosen = {str(role): name for role, name in columns.items()}
    for role, usual in USUAL_NAMES.items():
        wanted = [chosen[role]] if role in chosen else list(usual)
        if matches := [names[name.lower()] for name in wanted if name and name.lower() in names]:
            found[role] = matches[0]
        elif required and (chosen.get(role) or role == "image"):
            raise UserError(
                f"{table} has no column {chosen.get(role, 'for the images')}. Its columns are {list(names)}. "
                f"Name one in data.columns, as {{{role}: NAME}}."
            )
    return found


def read_table(content: bytes, name: str, columns: Columns) -> list[dict[str, Any]]:
    """Return a table's rows, with a key for each role that it has a column for."""
    try:
        text = content.decode("utf-8-sig")
        if suffix(name) == ".jsonl":
            rows = [_json_row(line, number, name) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        else:
            delimiter = max(",;\t", key=text.partition("\n")[0].count)
            reader = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
            rows = [row for row in reader if any(row.values())]
    except (UnicodeError, csv.Error):
        raise UserError(f"{name} is not a table in UTF-8. Save it as CSV UTF-8.") from None
    found = find_columns(dict.fromkeys(key for row in rows for key in row if key), columns, name)
    for number, row in enumerate(rows, 1):
        if not (isinstance(file := row.get(found["image"]), str) and file.strip() and "\0" not in file):
            raise UserError(f"Row {number:,} of {name} names no file under {found['image']}. Fill it in, or remove it.")
        row[found["image"]] = posixpath.normpath(file.strip().replace("\\", "/"))
    return [{role: row.get(column) for role, column in found.items()} for row in rows]


def _json_row(line: str, number: int, name: str) -> dict[str, Any]:
    try:
        return {**json.loads(line)}
    except (ValueError, TypeError):
        raise UserError(f"Line {number:,} of {name} is not a JSON object. Fix it, or remove it.") from None


def source_of_files(
    files: Mapping[str, Callable[[], IO[bytes]]],
    columns: Columns,
    where: str,
    advance: Callable[[int], object],
    selection: Selection,
    facts: dict[str, Facts] | None = None,
) -> Source:
    """Survey a folder's or a zip's `files`, which open by name. Metadata files among them give labels and splits."""
    described: dict[str, dict[str, Any]] = {}
    notes = []
    for name in files:
        if is_metadata(name):
            try:
                with files[name]() as file:
                    rows = read_table(file.read(), name, columns)
            except (UserError, Unreadable) as fault:
                if columns:
                    raise UserError(str(fault)) from None
                notes.append(f"{name} was not used: {fault}")
                continue
            by_path = {posixpath.normpath(posixpath.join(posixpath.dirname(name), row["image"])): row for row in rows}
            described |= by_path
            notes.append(
                _summary(name, rows[0], [path for path in by_path if path not in files and selection.takes(path)])
            )
    captions = {name[:-4]: name for name in files if suffix(name) == ".txt" and columns.get("caption", True)}
    records = []
    for name, opener in files.items():
        record = described.get(name, {}) | {"path": name, "image": opener}
        beside = captions and is_named_as_image(name) and captions.get(name.rpartition(".")[0], captions.get(name))
        if beside and not record.get("caption"):
            with suppress(Unreadable, OSError), files[beside]() as file:
                record["caption"] = read_caption(file.read(CAPTION_BYTES))
        records.append(record)
    source = source_of_records(records, where, advance, facts=facts)
    if not (source.classes or notes) and (tables := [name for name in files if suffix(name) in TABLE_SUFFIXES]):
        notes.append(f"{tables[0]} was not read. If it has the images' labels, rename it metadata{suffix(tables[0])}.")
    return replace(source, notes=(*source.notes, *notes))


def read_caption(content: bytes) -> str:
    """Decode a text file beside an image. One that lists boxes, as YOLO's do, is no caption."""
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if utf16 else "utf-8-sig", "replace").replace("\r\n", "\n").strip()
    return "" if re.fullmatch(r"(\d+( [-\d.e]+){4,}\n)+", f"{text}\n") else text


def _summary(name: str, row: dict[str, Any], missing: list[str]) -> str:
    roles = " and ".join(f"{role}s" for role in USUAL_NAMES if role != "image" and role in row)
    if not roles:
        return f"{name} has no column of labels or splits. To use one, name it in data.columns, as {{label: NAME}}."
    if missing:
        return f"Read {roles} from {name}. {len(missing):,} of its rows name no file, such as {missing[0]}."
    return f"Read {roles} from {name}."
