"""Keep a stage from deleting or overwriting a file that latentry did not write.

While a stage runs, each file that it writes among its outputs is noted, so no list of names is kept. Files that
arrived another way (`dvc pull`, `dvc checkout`, git) are recognised by DVC's and git's own records.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.errors import UserError
from latentry.project import paths
from latentry.project.graph import GRAPH, LOCK, md5, output_of, outputs, read_stages, template_stages

CLUTTER = re.compile(r"\.DS_Store|\._.+|Thumbs\.db|desktop\.ini|\.directory")
SHOWN = 10
# 0.2.0 kept no record of what it wrote. These are all its names, so this never grows.
WRITTEN_BY_0_2 = re.compile(
    r"""(data/fetched/(images.npy|rows.npy|paths.jsonl|about.json|source.json) | data/manifest.csv
    | data/(prepared|latents)/((train|validation|test)(-labels|-digests)?.npy|about.json|latents.json)
    | models/(vae|vae-2d|autoencoder|denoiser|denoiser/autoencoder|search/beta-[^/]+)/(config.json|model.safetensors)
    | models/(search/winner|search/trials|training|training-2d|training-denoiser|registered).json
    | models/(autoencoder|denoiser/autoencoder)/trained_on.npy | models/scores.safetensors
    | reports/(checks.json|search.csv|curves.csv|metrics.json|index.html|figures/rate-distortion.csv)
    | reports/figures/((beta-[\d.e+-]+-)?(samples|interpolations|traversals)|reconstructions|worst-explained|means|tsne
        |kl-per-unit|plane-(scatter|grid)|curve-(neg-elbo|reconstruction|kl|kl-weight)|rate-distortion
        |effect-(model|objective|train)\.\w+).png
    | reports/diffusion/((diffusion|prior|reconstruction|real|curve-loss).png|metrics.json|index.html)
    )(.part)?""",
    re.VERBOSE,
)

_listeners: list[Callable[[Path], None]] = []


def files_in(paths: Iterable[Path]) -> list[Path]:
    """Every file and link at or under `paths`, but for what file managers leave."""
    found = [file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    return [file for file in found if (file.is_file() or file.is_symlink()) and not CLUTTER.fullmatch(file.name)]


def listed(files: list[Path]) -> str:
    more = f"\n  and {len(files) - SHOWN:,} more" if len(files) > SHOWN else ""
    return "".join(f"\n  {file}" for file in files[:SHOWN]) + more


def require_own(stages: Iterable[str]) -> None:
    """Refuse if the outputs of `stages` hold a file that latentry did not write, or that has been edited since."""
    if not any(paths.CHECKPOINTS.glob("*.outputs.json")):
        _adopt_older_project()
    evidence, foreign = _Evidence(), []
    for stage in stages:
        known, own = _read_record(stage), {}
        unfinished = set(_writing(stage).read_text("utf-8").splitlines()) if _writing(stage).exists() else set()
        for output in outputs(template_stages()[stage]):
            for file in files_in([output]):
                name, earlier = file.as_posix(), known.get(file.as_posix())
                if not file.is_file():
                    foreign.append(file)
                    continue
                facts = _facts(file, earlier)
                same = earlier is not None and earlier["md5"] == facts["md5"]
                if same or name in unfinished or evidence.explains(file, facts["md5"], output, earlier is not None):
                    own[name] = facts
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
    """Note each output of `stage` before it is written, so that even a killed stage's files are known."""
    here, declared, written = Path.cwd(), list(outputs(template_stages()[stage])), set()

    def note(path: Path) -> None:
        file = path.relative_to(here) if path.is_relative_to(here) else path
        if file not in written and any(map(file.is_relative_to, declared)):
            written.add(file)
            with (here / _writing(stage)).open("a", encoding="utf-8") as names:
                names.write(f"{file.as_posix()}\n")

    _watch_writes()
    _listeners.append(note)
    try:
        yield
    finally:
        _listeners.remove(note)
    _write_record(stage, _read_record(stage) | {file.as_posix(): _facts(file) for file in written if file.is_file()})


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


@cache
def _watch_writes() -> None:
    """Python announces every file that it opens, renames or links. A file written by native code is not announced."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
            target = arguments[0]
        elif event in ("os.rename", "os.link"):
            target = arguments[1]
        else:
            return
        for listener in _listeners if not isinstance(target, int) else ():
            listener(Path(os.fsdecode(target)))

    sys.addaudithook(hook)


def _writing(stage: str) -> Path:
    return paths.CHECKPOINTS / f"{stage}.outputs.txt"


def _read_record(stage: str) -> dict[str, Any]:
    path = paths.CHECKPOINTS / f"{stage}.outputs.json"
    return fileio.read_json(path) if path.exists() else {}


def _write_record(stage: str, record: dict[str, Any]) -> None:
    path = paths.CHECKPOINTS / f"{stage}.outputs.json"
    if not path.exists() or record != _read_record(stage):
        fileio.write_json(path, record)
    _writing(stage).unlink(missing_ok=True)


def _facts(file: Path, earlier: dict[str, Any] | None = None) -> dict[str, Any]:
    """A file is read again only when its size or times have changed."""
    stat = file.stat()
    outside = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    return earlier if earlier and earlier["stat"] == outside else {"stat": outside, "md5": md5(file)}


def _adopt_older_project() -> None:
    if (paths.FETCHED / "paths.jsonl").exists():
        for name, stage in template_stages().items():
            files = [file for file in files_in(outputs(stage)) if WRITTEN_BY_0_2.fullmatch(file.as_posix())]
            _write_record(name, {file.as_posix(): _facts(file) for file in files if file.is_file()})


class _Evidence:
    """What DVC and git know of a file. Each is asked only when a file needs it."""

    def explains(self, file: Path, digest: str, output: Path, written_before: bool) -> bool:
        if file == output:
            in_git = any(outputs(stage).get(output) is False for stage in template_stages().values())
            return digest == self.locked.get(output) or (file in self.committed if in_git else self._is_cached(digest))
        # Results that came with the project, such as the recipes' own, have not been through a run here.
        published = output not in self.locked and paths.METRICS in self.committed
        if file in self.committed and (written_before or published or WRITTEN_BY_0_2.fullmatch(file.as_posix())):
            return True
        return (file.relative_to(output).as_posix(), digest) in self.in_cached_folders or self._is_as_locked(output)

    @cached_property
    def locked(self) -> dict[Path, str]:
        stages = read_stages(LOCK).values()
        return {Path(out["path"]): out.get("md5", "") for stage in stages for out in stage.get("outs", ())}

    @cached_property
    def committed(self) -> set[Path]:
        """Results as git has them, or as a ZIP download does, in which all files have one time."""
        tracked, changed = (output_of("git", "ls-files", "-z", flag, "reports").split("\0") for flag in ("-c", "-m"))
        unpacked = GRAPH.stat().st_mtime_ns if GRAPH.exists() and not LOCK.exists() else None
        downloaded = {file for file in files_in([Path("reports")]) if file.lstat().st_mtime_ns == unpacked}
        return {Path(name) for name in {*tracked} - {*changed} if name} | downloaded

    @cached_property
    def cache_folder(self) -> Path:
        return Path(output_of(sys.executable, "-m", "dvc", "cache", "dir").strip(), "files/md5")

    @cached_property
    def in_cached_folders(self) -> set[tuple[str, str]]:
        listings = map(fileio.read_json, self.cache_folder.glob("*/*.dir"))
        return {(entry["relpath"], entry.get("md5")) for listing in listings for entry in listing}

    def _is_cached(self, digest: str) -> bool:
        return (self.cache_folder / digest[:2] / digest[2:]).exists()

    def _is_as_locked(self, folder: Path) -> bool:
        """Of a folder that it does not cache, DVC keeps only the hash of its listing."""
        if folder not in self.locked:
            return False
        names = sorted(file.relative_to(folder).as_posix() for file in files_in([folder]) if file.is_file())
        listing = json.dumps([{"md5": md5(folder / name), "relpath": name} for name in names])
        return self.locked[folder] == f"{hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest()}.dir"
