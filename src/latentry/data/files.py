"""A folder or a zip of image files as a source. A zip is read in place and never unpacked."""

import io
import os
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from latentry.data import archives
from latentry.data.depth import Peak
from latentry.data.images import FORMAT_NAMES, decode, read_header
from latentry.data.layout import read_layout
from latentry.data.location import is_clutter, list_files
from latentry.data.samples import Header, Samples
from latentry.data.source import Facts, Item, Source
from latentry.data.statuses import BY_SUFFIX, IMAGE_SUFFIXES, RAW, RAW_WITH_IMAGE, Unreadable, may_hold_image, suffix
from latentry.errors import UserError

MAX_MEMBER_BYTES = 512 << 20
WORKERS = min(os.cpu_count() or 1, 8)

Opener = Callable[[str], IO[bytes]]


def file_source(path: Path, stack: ExitStack, advance: Callable[[int], object], facts: dict[str, Facts]) -> Source:
    names, opener = (list_files(path), partial(_open_file, path)) if path.is_dir() else _open_zip(path, stack)
    source, faults = _survey(names, opener, advance, facts)
    rows = [name for name in names if name not in faults or may_hold_image(name, faults[name])]
    # A stray video or archive has a row, but no say in which folders are classes or splits.
    images = [name for name in rows if name not in faults or suffix(name) in IMAGE_SUFFIXES]
    if not images:
        counts = Counter(faults[name] for name in rows).most_common(3)
        found = "It has " + ", ".join(f"{count:,} ({status})" for status, count in counts) + ". "
        fix = f"{found}Save the images as PNG or TIFF, or give another path." if rows else "Check the path."
        raise UserError(f"{path} holds no images that can be read ({FORMAT_NAMES}). {fix}")
    layout = read_layout(images)
    places = dict(zip(images, zip(layout.labels, layout.splits, strict=True), strict=True))
    items = (
        Item(name, partial(_refuse, faults[name]) if name in faults else partial(_read, opener, name), *place)
        for name in rows
        for place in [places.get(name, ("", ""))]
    )
    classes = tuple(sorted(set(layout.labels) - {""}))
    return layout.applied_to(replace(source, items=items, count=len(rows), classes=classes))


def image_source(name: str) -> Source:
    """One image file."""
    opener = partial(_open_file, Path())
    source, faults = _survey([name], opener, int, {})
    read = partial(_refuse, faults[name]) if faults else partial(_read, opener, name)
    return replace(source, items=[Item(name, read)], count=1)


def _survey(
    names: list[str], opener: Opener, advance: Callable[[int], object], facts: dict[str, Facts]
) -> tuple[Source, dict[str, str]]:
    """A source without items, from the files' headers and the 16-bit files' values; and why any file is unreadable.

    A file that is in `facts` is not opened, and those that are opened are added to it.
    """
    sixteen_bit, faults = [], {}
    for name in names:
        if name not in facts:
            try:
                with _header(opener, name) as header:
                    facts[name] = Facts(header.size, header.colour, None)
                    sixteen_bit += [name] * header.sixteen_bit
            except Unreadable as fault:
                faults[name] = str(fault)
        advance(1)
    if raw := [name for name, status in faults.items() if status == RAW]:
        stems = {name.rpartition(".")[0] for name in names if name not in faults}
        faults |= {name: RAW_WITH_IMAGE for name in raw if name.rpartition(".")[0] in stems}
    waiting = iter(sixteen_bit)
    with ThreadPoolExecutor(WORKERS) as pool:
        while some := list(islice(waiting, 16 * WORKERS)):
            for name, peak in zip(some, pool.map(partial(_peak, opener), some), strict=True):
                facts[name] = facts[name]._replace(peak=peak)
            advance(len(some))
    found = [facts[name] for name in names if name not in faults]
    sizes, colour = Counter(one.size for one in found), any(one.colour for one in found)
    return Source((), 0, sizes, colour, encoded=True, peak=Peak.over(one.peak for one in found if one.peak)), faults


@contextmanager
def _header(opener: Opener, name: str) -> Iterator[Header]:
    status = BY_SUFFIX.get(suffix(name))
    if status == RAW:  # most are TIFF files whose first image is only a preview
        raise Unreadable(RAW)
    try:
        with opener(name) as file:
            yield read_header(file)
    except Unreadable as fault:
        raise Unreadable(status if status and str(fault) != "dead link" else str(fault)) from None
    except PermissionError:
        raise Unreadable("no permission to read") from None
    except OSError:
        raise Unreadable("unreadable") from None


def _read(opener: Opener, name: str) -> np.ndarray | Samples:
    with _header(opener, name) as header:
        return decode(header)


def _refuse(status: str) -> np.ndarray:
    raise Unreadable(status)


def _peak(opener: Opener, name: str) -> Peak:
    with suppress(Unreadable):  # its row will say so
        if isinstance(found := _read(opener, name), Samples):
            return Peak.of(found.colours, name)
    return Peak()


def _open_file(folder: Path, name: str) -> IO[bytes]:
    if not (path := folder / name).is_file():  # opening a pipe would wait for ever
        raise Unreadable("dead link" if path.is_symlink() and not path.exists() else "not a regular file")
    return path.open("rb")


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    with suppress(UnicodeError):  # many archivers write UTF-8 without the flag that says so
        return name if member.flag_bits & 0x800 else name.encode("cp437").decode()
    return name


def _too_large(member: zipfile.ZipInfo) -> bool:
    return member.file_size > MAX_MEMBER_BYTES or archives.expands_hugely(member.file_size, member.compress_size)


def _open_zip(path: Path, stack: ExitStack) -> tuple[list[str], Opener]:
    archive = archives.open_archive(path, stack)
    named = ((_member_name(member), member) for member in archive.infolist() if not member.is_dir())
    members = {name: member for name, member in named if not is_clutter(name)}
    unpacked = sum(member.file_size for member in members.values() if not _too_large(member))
    archives.refuse_huge_expansion(path, unpacked, "unpack it, and give the folder as the source")

    def opener(name: str) -> IO[bytes]:
        if _too_large(members[name]):
            raise Unreadable("too large")
        content = io.BytesIO()
        try:
            content.writelines(archives.member_chunks(archive, members[name]))
        except NotImplementedError:
            raise Unreadable("unsupported compression: unpack the zip") from None
        except archives.FAULTS:
            raise Unreadable("damaged") from None
        content.seek(0)
        return content

    return sorted(members), opener
