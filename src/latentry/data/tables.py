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
from typing import IO, Any, Literal, NamedTuple

from latentry.data.records import source_of_records
from latentry.data.selection import Selection
from latentry.data.source import Facts, Source
from latentry.data.statuses import TABLE_SUFFIXES, Unreadable, is_metadata, is_named_as_image, suffix
from latentry.errors import UserError

Columns = Mapping[Literal["image", "label", "split", "group", "caption"], str | None]  # `data.columns`
CAPTION_BYTES = 1 << 16
MOST_NAMED = 8  # of the columns that are not used
USUAL_NAMES = {
    "image": ("file_name", "image", "img", "path", "image_path", "file_path", "file"),
    "label": ("label", "class", "category"),
    "split": ("split",),
    "group": ("group", "group_id", "patient", "patient_id"),
    "caption": ("caption", "text", "prompt", "captions"),
}


def find_columns(header: Iterable[str], columns: Columns, table: str, required: bool = True) -> dict[str, str]:
    """Return the name of the column in each role: as `columns` says, or else a usual one."""
    names, found = {_plain(name): name for name in header}, {}
    chosen = {str(role): name for role, name in columns.items()}
    for role, usual in USUAL_NAMES.items():
        wanted = [chosen[role]] if role in chosen else list(usual)
        if matches := [names[_plain(name)] for name in wanted if name and _plain(name) in names]:
            found[role] = matches[0]
        elif required and (chosen.get(role) or role == "image"):
            raise UserError(
                f"{table} has no column {chosen.get(role, 'for the images')}. Its columns are "
                f"{[name.strip().lower() for name in names.values()]}. Name one in data.columns, as {{{role}: NAME}}."
            )
    return found


def _plain(name: str) -> str:
    """Drop the case and the breaks between words, so that `Patient ID` is `patient_id`."""
    return re.sub(r"[\s_-]", "", name.lower())


class ReadTable(NamedTuple):
    rows: list[dict[str, Any]]  # with a key for each role that the table has a column for
    note: str  # which tells the user what was read from it


def read_table(content: bytes, name: str, columns: Columns) -> ReadTable:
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
    header = dict.fromkeys(key for row in rows for key in row if key)
    found = find_columns(header, columns, name)
    for number, row in enumerate(rows, 1):
        if not (isinstance(file := row.get(found["image"]), str) and file.strip() and "\0" not in file):
            raise UserError(f"Row {number:,} of {name} names no file under {found['image']}. Fill it in, or remove it.")
        row[found["image"]] = posixpath.normpath(file.strip().replace("\\", "/"))
    by_role = [{role: row.get(column) for role, column in found.items()} for row in rows]
    return ReadTable(by_role, _summary(name, header, found))


def _json_row(line: str, number: int, name: str) -> dict[str, Any]:
    try:
        return {**json.loads(line)}
    except (ValueError, TypeError):
        raise UserError(f"Line {number:,} of {name} is not a JSON object. Fix it, or remove it.") from None


def source_of_files(
    files: Mapping[str, Callable[[], IO[bytes]]],
    columns: Columns,
    where: str,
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
                    rows, note = read_table(file.read(), name, columns)
            except (UserError, Unreadable) as fault:
                if columns:
                    raise UserError(str(fault)) from None
                notes.append(f"{name} was not used: {fault}")
                continue
            by_path = {posixpath.normpath(posixpath.join(posixpath.dirname(name), row["image"])): row for row in rows}
            described |= by_path
            if missing := [path for path in by_path if path not in files and selection.takes(path)]:
                note += f" {len(missing):,} of its rows name no file, such as {missing[0]}."
            notes.append(note)
    captions = {name[:-4]: name for name in files if suffix(name) == ".txt" and columns.get("caption", True)}
    records = []
    for name, opener in files.items():
        record = described.get(name, {}) | {"path": name, "image": opener}
        beside = captions and is_named_as_image(name) and captions.get(name.rpartition(".")[0], captions.get(name))
        if beside and not record.get("caption"):
            with suppress(Unreadable, OSError), files[beside]() as file:
                record["caption"] = read_caption(file.read(CAPTION_BYTES))
        records.append(record)
    source = source_of_records(records, where, facts=facts)
    if not (source.classes or notes) and (tables := [name for name in files if suffix(name) in TABLE_SUFFIXES]):
        notes.append(f"{tables[0]} was not read. If it has the images' labels, rename it metadata{suffix(tables[0])}.")
    return replace(source, notes=(*source.notes, *notes))


def read_caption(content: bytes) -> str:
    """Decode a text file beside an image. One that lists boxes, as YOLO's do, is no caption."""
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if utf16 else "utf-8-sig", "replace").replace("\r\n", "\n").strip()
    return "" if re.fullmatch(r"(\d+( [-\d.e]+){4,}\n)+", f"{text}\n") else text


def _summary(name: str, header: Iterable[str], found: Mapping[str, str]) -> str:
    roles = " and ".join(f"{role}s" for role in found if role != "image")
    said = f"Read {roles} from {name}." if roles else f"{name} has no column of labels or splits."
    if unused := [column for column in header if column not in found.values()]:
        listed = ", ".join(map(repr, unused[:MOST_NAMED])) + ", ..." * (len(unused) > MOST_NAMED)
        said += f" Not used: {listed}. To use a column, name it in data.columns, as {{label: NAME}} or {{group: NAME}}."
    return said
