"""Read archives' members without letting them expand past what they declare, or past the limits."""

import bz2
import copy
import lzma
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from latentry.errors import UserError

# Real data stays far below the ratio: MNIST as float64 shrinks about 20 times.
MAX_RATIO, ANY_RATIO_BYTES = 500, 256 << 20
CHUNK_BYTES, MAX_MEMBER_BYTES = 1 << 20, 512 << 20
FAULTS = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error)


def open_archive(path: Path, stack: ExitStack) -> zipfile.ZipFile:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile:
        raise UserError(f"{path} is not a whole zip file. Copy or download it again.") from None
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UserError(f"{path} has a password. Unpack it, and give the unpacked images as the source.")
    return archive


def expands_hugely(unpacked: int, packed: int) -> bool:
    return unpacked > max(ANY_RATIO_BYTES, MAX_RATIO * packed)


def refuse_huge_expansion(path: Path, unpacked: int, fix: str) -> None:
    if expands_hugely(unpacked, packed := path.stat().st_size):
        raise UserError(
            f"{path.name} would expand {unpacked // packed:,} times, to {unpacked >> 20:,} MiB. "
            f"Above {ANY_RATIO_BYTES >> 20} MiB, the limit is {MAX_RATIO} times. If it is real data, {fix}."
        )


def member_chunks(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yield a member's content, and raise one of FAULTS if it is not what the archive declares."""
    left, checksum = member.file_size, 0
    with ExitStack() as stack:
        file = _open_member(archive, member, stack)
        while left and (chunk := file.read(min(left, CHUNK_BYTES))):
            left, checksum = left - len(chunk), zlib.crc32(chunk, checksum)
            yield chunk
    if left or checksum != member.CRC:
        raise zipfile.BadZipFile(member.filename)


def _open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, stack: ExitStack) -> IO[bytes]:
    """Open a member. zipfile would expand all the bzip2 or LZMA input that it has read, however little is asked for."""
    if member.compress_type not in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
        return stack.enter_context(archive.open(member))
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    packed = stack.enter_context(archive.open(stored))
    if member.compress_type == zipfile.ZIP_BZIP2:
        return stack.enter_context(bz2.BZ2File(packed))
    bits, window = struct.unpack("<4xBI", packed.read(9))
    window = max(4096, min(window, member.file_size))
    options = {"id": lzma.FILTER_LZMA1, "lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45, "dict_size": window}
    return stack.enter_context(lzma.LZMAFile(packed, format=lzma.FORMAT_RAW, filters=[options]))
