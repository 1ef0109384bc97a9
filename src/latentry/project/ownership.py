"""Keep a stage from deleting or overwriting a file that latentry did not write.

The hash of each file that a stage writes is recorded. Files that arrived another way (`dvc pull`, `dvc checkout`, git)
are recognised by DVC's and git's own records, which is why the hash is DVC's MD5.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.errors import UserError
from latentry.project import paths
from latentry.project.dvc_cache import DvcCache, md5
from latentry.project.graph import GRAPH, LOCK, output_of, outputs, read_stages, template, template_stages

# What file managers leave, and the drafts of a process that was killed as it wrote.
CLUTTER = re.compile(r"\.DS_Store|\._.+|Thumbs\.db|desktop\.ini|\.directory|\..+\.latentry-draft|\.latentry-.+")
SHOWN = 10


def files_in(paths: Iterable[Path]) -> list[Path]:
    """List every file and link at or under `paths`, but for clutter."""
    found = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    files = [file for file in found if file.is_file() or file.is_symlink()]
    return [file for file in files if not any(map(CLUTTER.fullmatch, file.parts))]


def listed(files: list[Path]) -> str:
    more = f"\n  and {len(files) - SHOWN:,} more" if len(files) > SHOWN else ""
    return "".join(f"\n  {file}" for file in files[:SHOWN]) + more


def require_own(stages: Iterable[str]) -> None:
    """Refuse if the outputs of `stages` hold a file that latentry did not write, or that has been edited since."""
    evidence, foreign = _Evidence(), []
    for stage in stages:
        if _unrecorded(stage).exists():  # it was killed
            _record_outputs(stage)
        known, own = _read_record(stage), {}
        for output in outputs(template_stages()[stage]):
            for file in files_in([output]):
                if not file.is_file():
                    foreign.append(file)
                    continue
                facts = _facts(file, earlier := known.get(file.as_posix()))
                if (earlier and earlier["md5"] == facts["md5"]) or evidence.explains(file, facts["md5"], output, known):
                    own[file.as_posix()] = facts
                else:
                    foreign.append(file)
        _write_record(stage, known | own)
    if foreign:
        raise UserError(
            "These files are among the pipeline's outputs, which a run replaces, but latentry did not write them "
            f"or they were changed since:{listed(foreign)}\n"
            "Nothing was deleted. Move them elsewhere, or delete them, and run again."
        )


@contextmanager
def recording(stage: str) -> Iterator[None]:
    """Refuse if the stage's outputs hold a file of the user's, and record those that the block writes."""
    require_own([stage])
    _unrecorded(stage).touch()
    try:
        yield
    finally:
        _record_outputs(stage)


def recorded_digests(stages: Iterable[str]) -> dict[Path, str]:
    """Return the MD5 of each output of `stages` that has not changed since it was recorded."""
    record = {Path(name): facts for stage in stages for name, facts in _read_record(stage).items()}
    return {file: facts["md5"] for file, facts in record.items() if file.is_file() and facts["stat"] == _outside(file)}


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield a draft of the output `folder`. At the end its files replace the stage's earlier ones, and no others."""
    stage = next(name for name, stage in template_stages().items() if folder in outputs(stage))
    with fileio.new_files(folder) as draft:
        yield draft
        record = _read_record(stage)
        for file in files_in([folder]):
            if (earlier := record.get(file.as_posix())) and _facts(file, earlier)["md5"] == earlier["md5"]:
                file.unlink()
        drafted = {(folder / name).as_posix(): _facts(draft / name) for name in fileio.file_names(draft)}
        _write_record(stage, record | drafted)


def _record_outputs(stage: str) -> None:
    """Record the outputs that have one of latentry's names. Within a folder, those are the ones that DVC may see."""
    rules = [line[2:] for line in template("dvcignore").splitlines() if line.startswith("!/")]
    patterns = [rule.replace("**/*", "*").replace("**", "*") for rule in rules]
    record, declared = _read_record(stage), outputs(template_stages()[stage])
    for file in filter(Path.is_file, files_in(declared)):
        if file in declared or any(fnmatchcase(file.as_posix(), pattern) for pattern in patterns):
            record[file.as_posix()] = _facts(file, record.get(file.as_posix()))
    _write_record(stage, record)
    _unrecorded(stage).unlink(missing_ok=True)


def _unrecorded(stage: str) -> Path:
    """Return the file that exists while the stage may have written outputs that are not in its record."""
    return paths.CHECKPOINTS / f"{stage}.unrecorded"


def _read_record(stage: str) -> dict[str, Any]:
    path = paths.CHECKPOINTS / f"{stage}.outputs.json"
    return fileio.read_json(path) if path.exists() else {}


def _write_record(stage: str, record: dict[str, Any]) -> None:
    path = paths.CHECKPOINTS / f"{stage}.outputs.json"
    if not path.exists() or record != _read_record(stage):
        fileio.write_json(path, record)


def _facts(file: Path, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the file's size, times and hash. It is read again only if its size or times differ from `earlier`."""
    outside = _outside(file)
    return earlier if earlier and earlier["stat"] == outside else {"stat": outside, "md5": md5(file)}


def _outside(file: Path) -> list[int]:
    stat = file.stat()
    return [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]


class _Evidence:
    """Ask DVC and git what they know of a file, each only when a file needs it."""

    def __init__(self) -> None:
        self.cache = DvcCache()

    def explains(self, file: Path, digest: str, output: Path, record: dict[str, Any]) -> bool:
        """Tell whether `file`, at or under `output`, is a result that DVC or git put there."""
        if file == output:
            if digest == self.locked.get(output):
                return True
            in_git = any(outputs(stage).get(output) is False for stage in template_stages().values())
            return file in self.committed if in_git else self.cache.file(digest).exists()
        if file in self.committed and (file.as_posix() in record or not self._has_run_here(output, record)):
            return True
        return (file.relative_to(output).as_posix(), digest) in self.in_cached_folders or self._is_as_locked(output)

    def _has_run_here(self, output: Path, record: dict[str, Any]) -> bool:
        return any(file.is_relative_to(output) and file not in self.committed for file in map(Path, record))

    @cached_property
    def locked(self) -> dict[Path, str]:
        stages = read_stages(LOCK).values()
        return {Path(out["path"]): out.get("md5", "") for stage in stages for out in stage.get("outs", ())}

    @cached_property
    def committed(self) -> set[Path]:
        """Return the results that are as git has them, or as a ZIP download does, in which all files have one time."""
        tracked, changed = (output_of("git", "ls-files", "-z", flag, "reports").split("\0") for flag in ("-c", "-m"))
        unpacked = GRAPH.stat().st_mtime_ns if GRAPH.exists() and not LOCK.exists() else None
        downloaded = {file for file in files_in([Path("reports")]) if file.lstat().st_mtime_ns == unpacked}
        return {Path(name) for name in {*tracked} - {*changed} if name} | downloaded

    @cached_property
    def in_cached_folders(self) -> set[tuple[str, str]]:
        listings = map(fileio.read_json, self.cache.folder.glob("*/*.dir"))
        return {(entry["relpath"], entry.get("md5")) for listing in listings for entry in listing}

    def _is_as_locked(self, folder: Path) -> bool:
        """Compare a folder with the hash of its listing, which is all that DVC keeps of one that it does not cache."""
        if folder not in self.locked:
            return False
        names = sorted(file.relative_to(folder).as_posix() for file in files_in([folder]) if file.is_file())
        listing = json.dumps([{"md5": md5(folder / name), "relpath": name} for name in names])
        return self.locked[folder] == f"{hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest()}.dir"
