"""Read tar shards in place. As in WebDataset, 0001.cls, 0001.txt and 0001.json describe 0001.jpg."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from latentry.data import archives
from latentry.data.layout import split_of_shard
from latentry.data.location import is_clutter
from latentry.data.records import Record
from latentry.data.sources.base import PathReader
from latentry.data.statuses import refuse, suffix
from latentry.data.tables import CAPTION_BYTES, Columns, find_columns, read_caption
from latentry.errors import UserError

ANNOTATIONS = (".cls", ".txt", ".json")


class Tar(PathReader):
    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
    sharded = True

    def __init__(self, path: Path, columns: Columns = {}) -> None:
        self.path, self.columns = path, columns

    def __iter__(self) -> Iterator[Record]:
        for name, shard in self.shards(self.path, self.selection).items():
            described, split = _read_annotations(shard, self.columns), split_of_shard(name)
            with _opened(shard) as archive:
                for member in _files(archive):
                    if suffix(member.name) not in ANNOTATIONS:
                        too_large = member.size > archives.MAX_MEMBER_BYTES
                        image = partial(refuse, "too large") if too_large else _content(archive, member)
                        record = {"split": split} | described.get(member.name.rpartition(".")[0], {})
                        yield record | {"shard": name, "path": member.name.removeprefix("./"), "image": image}


def _read_annotations(shard: Path, columns: Columns) -> dict[str, dict[str, Any]]:
    """Return the labels and other columns by their files' stems, having checked that the shard is whole."""
    described: dict[str, dict[str, Any]] = defaultdict(dict)
    unpacked = 0
    with _opened(shard) as archive:
        for member in _files(archive):
            unpacked += member.size
            archives.refuse_huge_expansion(shard, unpacked, "unpack it, and give the folder as the source")
            stem, _, ending = member.name.rpartition(".")
            if ending == "cls" and member.size <= CAPTION_BYTES:
                described[stem].setdefault("label", _content(archive, member).decode(errors="replace").strip())
            elif ending == "txt" and member.size <= CAPTION_BYTES:
                described[stem].setdefault("caption", read_caption(_content(archive, member)))
            elif ending == "json" and member.size <= archives.CHUNK_BYTES:
                with suppress(ValueError, TypeError):  # it is some other kind of annotation
                    values = {**json.loads(_content(archive, member))}
                    found = find_columns(values, columns, shard.name, required=False)
                    chosen = {role: values[key] for role, key in found.items() if role in columns}
                    described[stem] = {role: values[key] for role, key in found.items()} | described[stem] | chosen
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a cut for the end
            raise tarfile.ReadError
    return described


@contextmanager
def _opened(shard: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(shard) as archive:
            yield archive
    except (tarfile.TarError, *archives.FAULTS):
        raise UserError(f"{shard} is not a whole tar file. Copy or download it again.") from None


def _files(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    return (member for member in archive if member.isfile() and not is_clutter(member.name))


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    file = archive.extractfile(member)
    return file.read() if file else b""
