"""Read tar shards in place. As in WebDataset, the label of 0001.jpg is in 0001.cls, or under `label` in 0001.json."""

import json
import tarfile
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
from latentry.errors import UserError


class Tar(PathReader):
    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
    sharded = True

    def __iter__(self) -> Iterator[Record]:
        for name, shard in self.shards(self.path).items():
            labels, split = _read_labels(shard), split_of_shard(name)
            with _opened(shard) as archive:
                for member in _files(archive):
                    if suffix(member.name) != ".cls":
                        too_large = member.size > archives.MAX_MEMBER_BYTES
                        image = partial(refuse, "too large") if too_large else _content(archive, member)
                        path, label = member.name.removeprefix("./"), labels.get(member.name.rpartition(".")[0])
                        yield {"shard": name, "path": path, "image": image, "label": label, "split": split}


def _read_labels(shard: Path) -> dict[str, Any]:
    """Return the labels by their files' stems, having checked that the shard is whole and of a sane size."""
    labels, unpacked = {}, 0
    with _opened(shard) as archive:
        for member in _files(archive):
            unpacked += member.size
            archives.refuse_huge_expansion(shard, unpacked, "unpack it, and give the folder as the source")
            stem, _, ending = member.name.rpartition(".")
            if ending == "cls" and member.size <= archives.CHUNK_BYTES:
                labels[stem] = _content(archive, member).decode(errors="replace").strip()
            elif ending == "json" and member.size <= archives.CHUNK_BYTES:
                with suppress(ValueError, KeyError, TypeError):  # it is some other kind of annotation
                    labels.setdefault(stem, json.loads(_content(archive, member))["label"])
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile takes a cut for the end
            raise tarfile.ReadError
    return labels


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
