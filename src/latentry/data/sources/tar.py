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
from latentry.data.tables import Columns, find_columns, read_caption
from latentry.errors import UserError

ANNOTATIONS = {".cls": "label", ".txt": "caption", ".json": ""}

Member = tuple[str, int, int, dict[str, Any]]  # its path, offset and size, and what its annotations say


class Tar(PathReader):
    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
    sharded = True

    def __init__(self, path: Path, columns: Columns = {}) -> None:
        self.path, self.columns = path, columns
        self.listings: dict[str, list[Member]] = {}  # by shard, since tarfile is slow to read the members' headers

    def __iter__(self) -> Iterator[Record]:
        for name, shard in self.shards(self.path, self.selection).items():
            if name not in self.listings:
                self.listings[name] = _list_members(shard, self.columns)
            split = split_of_shard(name)
            with _opened(shard) as archive:
                for path, offset, size, described in self.listings[name]:
                    too_large = size > archives.MAX_MEMBER_BYTES
                    image = partial(refuse, "too large") if too_large else _content(archive, offset, size)
                    yield {"split": split} | described | {"shard": name, "path": path, "image": image}


def _list_members(shard: Path, columns: Columns) -> list[Member]:
    """List the files that are no annotations, having checked that the shard is whole and of a sane size."""
    described: dict[str, dict[str, Any]] = defaultdict(dict)
    members, unpacked, packed = [], 0, shard.stat().st_size
    with _opened(shard) as archive:
        for member in archive:
            if archives.expands_hugely(unpacked := unpacked + member.size, packed):
                archives.refuse_huge_expansion(shard, unpacked, "unpack it, and give the folder as the source")
            if not member.isfile() or is_clutter(member.name):
                continue
            about, ending = described[member.name.rpartition(".")[0]], suffix(member.name)
            if ending not in ANNOTATIONS:
                members.append((member.name.removeprefix("./"), member.offset_data, member.size, about))
            elif member.size <= archives.CHUNK_BYTES:
                _annotate(about, ending, _content(archive, member.offset_data, member.size), columns)
        if _content(archive, archive.offset, tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError  # tarfile takes a cut for the end
    if absent := [key for role, key in columns.items() if key and not any(role in one for one in described.values())]:
        raise UserError(f"No .json file in {shard} has the key {absent[0]}. Name another in data.columns.")
    return members


def _annotate(about: dict[str, Any], ending: str, content: bytes, columns: Columns) -> None:
    """Add what a file says of its image. A role that `columns` names is taken from the JSON file alone."""
    if ending == ".json":
        with suppress(ValueError, TypeError):  # it is some other kind of annotation
            values = {**json.loads(content)}
            for role, key in find_columns(values, columns, "", required=False).items():
                about.setdefault(role, values[key])
    elif (role := ANNOTATIONS[ending]) not in columns:
        about[role] = read_caption(content) if role == "caption" else content.decode(errors="replace").strip()


@contextmanager
def _opened(shard: Path) -> Iterator[tarfile.TarFile]:
    try:
        with tarfile.open(shard) as archive:
            yield archive
    except (tarfile.TarError, *archives.FAULTS):
        raise UserError(f"{shard} is not a whole tar file. Copy or download it again.") from None


def _content(archive: tarfile.TarFile, offset: int, size: int) -> bytes:
    archive.fileobj.seek(offset)
    return archive.fileobj.read(size)
