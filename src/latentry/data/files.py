"""A folder or a zip of image files as a source. A zip is read in place and never unpacked."""

import io
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
from PIL import Image

from latentry.data.layout import read_layout
from latentry.data.location import is_clutter, list_files
from latentry.data.pictures import Unreadable, decode, may_have_colour, open_picture, shown_size
from latentry.data.source import Item, Source
from latentry.errors import UserError

# A file with one of these endings that cannot be read is reported. Any other file that is no image is passed over.
IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".heic", ".heif", ".avif", ".jxl", ".jp2", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".psd", ".svg"),
}
MAX_MEMBER_BYTES = 512 << 20

Opener = Callable[[str], IO[bytes]]


def file_source(path: Path, stack: ExitStack, advance: Callable[[int], object]) -> Source:
    names, opener = (list_files(path), partial(_open_file, path)) if path.is_dir() else _open_zip(path, stack)
    kept: list[str] = []
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    for name in names:
        advance(1)
        try:
            with _picture(opener, name) as image:
                sizes[shown_size(image)] += 1
                colour = colour or may_have_colour(image)
        except Unreadable:
            if PurePosixPath(name).suffix.lower() not in IMAGE_SUFFIXES:
                continue
        kept.append(name)
    if not kept:
        raise UserError(f"{path} holds no images (JPEG, PNG, WebP, BMP, TIFF or GIF). Check the path.")
    layout = read_layout(kept)
    labels, splits = layout.labels, layout.splits
    items = (Item(n, partial(_read, opener, n), *place) for n, *place in zip(kept, labels, splits, strict=True))
    classes = tuple(sorted(set(labels) - {""}))
    return layout.applied_to(Source(items, len(kept), sizes, colour, classes=classes, encoded=True))


@contextmanager
def _picture(opener: Opener, name: str) -> Iterator[Image.Image]:
    try:
        with opener(name) as file:
            yield open_picture(file)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError):
        raise Unreadable("unreadable") from None


def _read(opener: Opener, name: str) -> np.ndarray:
    with _picture(opener, name) as image:
        return decode(image)


def _open_file(folder: Path, name: str) -> IO[bytes]:
    if not (folder / name).is_file():  # opening a pipe would wait for ever
        raise Unreadable("unreadable")
    return (folder / name).open("rb")


def _member_name(member: zipfile.ZipInfo) -> str:
    name = member.filename.replace("\\", "/")
    with suppress(UnicodeError):  # many archivers write UTF-8 without the flag that says so
        return name if member.flag_bits & 0x800 else name.encode("cp437").decode()
    return name


def _open_zip(path: Path, stack: ExitStack) -> tuple[list[str], Opener]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a whole zip file. Copy or download it again.") from None
    members = {_member_name(member): member for member in archive.infolist() if not member.is_dir()}
    if any(member.flag_bits & 1 for member in members.values()):
        raise UserError(f"{path} has a password. Unpack it, and set data.source to the folder.")

    def opener(name: str) -> IO[bytes]:
        if members[name].file_size > MAX_MEMBER_BYTES:
            raise Unreadable("too large")
        return io.BytesIO(archive.read(members[name]))

    return sorted(name for name in members if not is_clutter(name)), opener
