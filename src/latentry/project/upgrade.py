"""Bring a project's files up to today's templates, keeping the user's changes and the results that DVC has locked."""

import contextlib
import difflib
import hashlib
import io
import json
import os
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from latentry import fileio
from latentry.config.file import load_yaml, parse
from latentry.config.schema import Data
from latentry.config.upgrade import upgraded_params
from latentry.data.source import FALLBACK_SIDE
from latentry.errors import UserError
from latentry.project import merging, paths, wheel
from latentry.project.dvc_cache import DvcCache, md5
from latentry.project.fetched_earlier import fetch_settings, was_fetched_square
from latentry.project.graph import GRAPH, LOCK, Stages, output_of, read_stages, template, template_stages
from latentry.project.running import require_idle

FIRST_RELEASE = "0.3.0"  # that can be upgraded. It did not record itself in dvc.yaml
WORKFLOW = ".github/workflows/latentry.yml"
IGNORE_FILES = {Path(".gitignore"): "gitignore", Path(".dvcignore"): "dvcignore"}


def upgrade() -> None:
    with contextlib.chdir(paths.pipeline_folder()):
        if "check" not in (stages := read_stages(GRAPH)):
            raise UserError(f"{GRAPH.resolve()} does not have latentry's stages. Run this in a latentry project.")
        require_idle()
        files = _merged_files(stages, release) if (release := _earlier_release(stages)) else {}
        changed = {path: text for path, text in files.items() if text != _read(path)}
        for path, text in changed.items():
            lines = (_read(path).splitlines(), text.splitlines())
            print(*difflib.unified_diff(*lines, f"a/{path}", f"b/{path}", lineterm=""), sep="\n")
        if changed and LOCK.exists():
            _note_source_hashes()
            changed[LOCK] = _upgraded_lock(changed.get(paths.PARAMS, _read(paths.PARAMS)))
        _write(changed)
        names = [str(path) for path in changed]
        if wheel.renew_requirements(paths.root()):
            names += [wheel.REQUIREMENTS, f"{wheel.FOLDER}/"]
        if names:
            print(f"Upgraded {', '.join(names)}. Run `dvc repro`, and commit the changes.")
        else:
            print("The project's files are up to date.")


def support_earlier_release() -> None:
    """Let a project run before it is upgraded, without retraining. Call this once the fingerprints are written."""
    stages = read_stages(GRAPH)
    if "check" not in stages or not (release := _earlier_release(stages)):
        return
    print(f"This project's files are from latentry {release}. `{paths.command('upgrade')}` brings them up to date.")
    _note_source_hashes()
    path = Path(".dvcignore")  # whose earlier rules would hide some of today's outputs from DVC
    if (rules := _merged_ignore_file(path, release)) != _read(path):
        _write({path: rules})
    for path, text in _locked_source_fingerprints().items():
        if _with_results_version(text) == _read(path):
            path.write_text(text)


def with_earlier_size(data: Data) -> Data:
    """Give a project that is not yet upgraded the size that `upgrade` will write, so that a new image keeps it."""
    stages = read_stages(GRAPH)
    size = _size_to_keep(data.size) if "check" in stages and _earlier_release(stages) else None
    return data.model_copy(update={"size": size}) if size else data


def _size_to_keep(size: object) -> int | None:
    """Return the size that release 0.3.0 chose for `data.size: null`, if today's would follow the images' shape."""
    return FALLBACK_SIDE if size is None and was_fetched_square() else None


def _earlier_release(stages: Stages) -> str | None:
    """Return the release that the project's files are from, or None if that is this one."""
    release = str(stages["check"].get("meta", {}).get("release", FIRST_RELEASE))
    if release == template_stages()["check"]["meta"]["release"]:
        return None
    if release not in {folder.name for folder in paths.TEMPLATES.iterdir() if folder.is_dir()}:
        raise UserError(f"{GRAPH} is from latentry {release}, which this latentry does not know. Install that release.")
    if "evaluate" in stages and paths.TRIALS.as_posix() not in stages["evaluate"].get("deps", ()):
        raise UserError(
            f"This project is from latentry 0.2.0 or earlier. Install latentry {FIRST_RELEASE} and run its "
            "`latentry upgrade`. Then install this release again, and run `latentry upgrade` once more."
        )
    return release


def _merged_files(stages: Stages, release: str) -> dict[Path, str]:
    """Carry the changes since `release`'s templates into the project's files."""
    names = ["stages.yaml", "stages-diffusion.yaml"] if "train-denoiser" in stages else ["stages.yaml"]
    old, new = ("".join(template(f"{folder}/{name}") for name in names) for folder in (release, "."))
    for name in stages.keys() & (load_yaml(new)["stages"].keys() - load_yaml(old)["stages"].keys()):
        if template_stages()[name]["cmd"] not in str(stages[name].get("cmd")):
            raise UserError(f"latentry now has a stage {name}, as your {GRAPH} does. Rename yours, and run this again.")
    files = {path: _merged_ignore_file(path, release) for path in IGNORE_FILES}
    if (workflow := Path(os.path.relpath(paths.root() / WORKFLOW))).exists():
        if merged := merging.merge_text(_read(workflow), template(f"{release}/workflow.yml"), template("workflow.yml")):
            files[workflow] = merged
        else:
            todays = paths.TEMPLATES / "workflow.yml"
            print(f"Left {workflow} as it is: you edited lines that changed. Today's is {todays}.")
    config = Path(os.path.relpath(paths.root() / ".dvc/config"))
    if config.exists() and "[cache]" not in _read(config):
        files[config] = _read(config).rstrip() + "\n" + "".join(template("dvc-config").partition("[cache]")[1:])
    size = _size_to_keep(_param(load_yaml(_read(paths.PARAMS)), "data.size"))
    files[paths.PARAMS] = upgraded_params(_read(paths.PARAMS), size)
    return files | {GRAPH: merging.merge_graph(_read(GRAPH), old, new)}


def _merged_ignore_file(path: Path, release: str) -> str:
    name = IGNORE_FILES[path]
    return merging.merge_ignore_rules(_read(path), template(f"{release}/{name}"), template(name))


def _upgraded_lock(params_text: str) -> str:
    """Restate dvc.lock in today's params and fingerprints, so that a stage that was up to date stays so."""
    yaml = YAML()
    lock = yaml.load(LOCK)
    output_of(sys.executable, "-m", "dvc", "fetch", paths.FINGERPRINTS)  # a fresh clone has them only in its remote
    fingerprints = _locked_source_fingerprints()
    old, new = load_yaml(_read(paths.PARAMS)), load_yaml(params_text)
    if (size := _param(new, "data.size")) != _param(old, "data.size"):
        settings = fetch_settings(parse(new))
        before, after = (fileio.digest(settings | {"data.size": one}) for one in (None, size))
        fingerprints = {path: text.replace(before, after) for path, text in fingerprints.items()}
    for stage in lock["stages"].values():
        for dep in stage.get("deps", ()):
            if text := fingerprints.get(Path(dep["path"])):
                content = _with_results_version(text).encode()
                dep.update(md5=hashlib.md5(content, usedforsecurity=False).hexdigest(), size=len(content))
        locked = stage.get("params", {}).get(paths.PARAMS.name, {})
        for name, value in locked.items():
            if value == _param(old, name) != _param(new, name):
                locked[name] = _param(new, name)
    yaml.dump(lock, stream := io.StringIO())
    return stream.getvalue()


def _param(values: Any, name: str) -> Any:
    for key in name.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return values


def _locked_source_fingerprints() -> dict[Path, str]:
    """Return the locked files of .stamps whose first line is a hash of latentry's source, as release 0.3.0 wrote."""
    deps = [dep for stage in read_stages(LOCK).values() for dep in stage.get("deps", ())]
    digests = {Path(dep["path"]): dep.get("md5", "") for dep in deps if Path(dep["path"]).parent == paths.FINGERPRINTS}
    cache, found = DvcCache(), {}
    for path, digest in digests.items():
        for file in (path, cache.file(digest)):
            if file.is_file() and md5(file) == digest and len(_read(file).partition("\n")[0]) == len(fileio.digest("")):
                found[path] = _read(file)
    return found


def _note_source_hashes() -> None:
    """Add to each interrupted run of release 0.3.0 the hash of latentry's source, which its fingerprint had."""
    notes = [paths.CHECKPOINTS / f"{stage}.json" for stage in ("tune", "train", "train_2d", "denoiser")]
    runs = {note: fileio.read_json(note) for note in notes if note.exists()}
    runs = {note: run for note, run in runs.items() if isinstance(run, dict) and "inputs" not in run}
    if not runs:
        return
    cache = DvcCache()
    with contextlib.suppress(KeyError, OSError):  # DVC has not run `check` here, or its cache is gone
        folder = read_stages(LOCK)["check"]["outs"][0]["md5"]
        digests = {entry["relpath"]: entry["md5"] for entry in json.loads(cache.file(folder).read_bytes())}
        for note, run in runs.items():
            source = cache.file(digests[note.stem]).read_text().split()[0]
            fileio.write_json(note, run | {"inputs": {"source": source}})


def _with_results_version(fingerprint: str) -> str:
    return "1\n" + fingerprint.partition("\n")[2]


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _write(files: dict[Path, str]) -> None:
    """Write through links, and keep each file's own line ends and permissions."""
    present = {path: path.stat().st_mode for path in files if path.exists()}
    ends = {path: "\r\n" if path in present and b"\r\n" in path.read_bytes() else "\n" for path in files}
    fileio.write_files({path.resolve(): text.replace("\n", ends[path]).encode() for path, text in files.items()})
    for path, mode in present.items():
        path.chmod(mode)
