"""Read a zip of image files in place, as if it were a folder."""

import io
import zipfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from latentry.data import archives
from latentry.data.location import is_clutter
from latentry.data.source import Source
from latentry.data.sources.base import PathReader
from latentry.data.statuses import Unreadable, refuse
from latentry.data.tables import Columns, source_of_files


class Zip(PathReader):
    suffixes = (".zip",)

    def __init__(self, path: Path, columns: Columns = {}) -> None:
        self.path, self.columns = path, columns

    def as_source(self, stack: ExitStack) -> Source:
        archive, members, garbled = archives.open_archive(self.path, stack), {}, False
        for member in archive.infolist():
            name, is_utf8 = _name_of(member)
            if not (member.is_dir() or is_clutter(name) or self.selection.excludes(name)):
                members[name] = member
                garbled |= not is_utf8
        unpacked = sum(member.file_size for member in members.values() if not _too_large(member))
        archives.refuse_huge_expansion(self.path, unpacked, "unpack it, and give the folder as the source")
        files = {name: _Member(_open_member, archive, members[name]) for name in sorted(members)}
        source = source_of_files(files, self.columns, str(self.path), self.selection)
        if not garbled:
            return source
        note = (
            f"The names in {self.path.name} are not UTF-8, so they may show garbled. To keep them, unpack it "
            "with their encoding (`python -m zipfile --metadata-encoding gbk -e FILE FOLDER`), and give the folder."
        )
        return replace(source, notes=(*source.notes, note))


class _Member(partial[IO[bytes]]):
    """This opens a member of an archive. Another process, which cannot be sent the archive, is sent its content."""

    def __reduce__(self) -> Any:
        try:
            return partial, (io.BytesIO, self().read())
        except Unreadable as fault:
            return partial, (refuse, str(fault))


def _name_of(member: zipfile.ZipInfo) -> tuple[str, bool]:
    """Return a member's name, and whether it is UTF-8. Many archivers write UTF-8 without the flag that says so."""
    name = member.filename.replace("\\", "/")
    try:
        return name if member.flag_bits & 0x800 else name.encode("cp437").decode(), True
    except UnicodeError:
        return name, False


def _too_large(member: zipfile.ZipInfo) -> bool:
    unpacked = member.file_size
    return unpacked > archives.MAX_MEMBER_BYTES or archives.expands_hugely(unpacked, member.compress_size)


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if _too_large(member):
        raise Unreadable("too large")
    content = io.BytesIO()
    try:
        content.writelines(archives.member_chunks(archive, member))
    except NotImplementedError:
        raise Unreadable("unsupported compression: unpack the zip") from None
    except archives.FAULTS:
        raise Unreadable("damaged") from None
    content.seek(0)
    return content
