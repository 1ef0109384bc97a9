"""init: make a ready git + DVC project from a recipe."""

import contextlib
import os
import subprocess
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from latentry import fileio
from latentry.config.check import check_params
from latentry.config.components import named
from latentry.config.file import load_yaml, parse
from latentry.config.imports import ModuleMissing
from latentry.config.recipes import recipe_text
from latentry.config.schema import Params
from latentry.data.location import is_path, is_url, require_no_credential
from latentry.data.prepared import resolve_pixels
from latentry.errors import UserError
from latentry.project import identity, paths
from latentry.project.fetched_earlier import locate_for_pipeline
from latentry.project.graph import LOCK, outputs, template
from latentry.project.ownership import files_in, listed
from latentry.project.wheel import requirement_files

NEEDS_SOURCE = ("folder", "ladder", "kl-f8", "fine-tune-decoder")
FOR_DIFFUSION = ("latent-diffusion", "kl-f8", "fine-tune-decoder")
MODEL_FOLDERS = ("model.pretrained", "train.init_from")
TEXT_PARAMS = ("data.source", *MODEL_FOLDERS, "registry.name", "cluster.storage")


def pipeline_files(recipe: str, settings: list[str] | None = None) -> dict[str, str]:
    """Return a recipe's params.yaml, dvc.yaml and ignore files, from which latentry's own copies are made too."""
    graph = template("stages.yaml")
    if recipe == "latent-diffusion":
        graph += template("stages-diffusion.yaml")
    return {
        "params.yaml": recipe_text(recipe, dict(map(_setting, settings or []))),
        "dvc.yaml": graph,
        ".gitignore": template("gitignore"),
        ".dvcignore": "__pycache__/\n\n" + template("dvcignore"),
        "reports/.gitignore": template("reports-gitignore"),
    }


def init(folder: Path, recipe: str, settings: list[str]) -> None:
    if recipe in NEEDS_SOURCE and not any(setting.startswith("data.source=") for setting in settings):
        raise UserError(f"The {recipe} recipe needs your images: add --set data.source=PATH.")
    texts = pipeline_files(recipe, [_anchor(setting, folder) for setting in settings]) | {
        ".dvc/config": template("dvc-config"),
        ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
        identity.ID_FILE: identity.new_id_file(),
        ".github/workflows/latentry.yml": template("workflow.yml"),
    }
    missing = _check(parse(load_yaml(texts["params.yaml"])), folder)
    extras = "[diffusion]" if recipe in FOR_DIFFUSION else ""
    files = {name: text.encode() for name, text in texts.items()} | requirement_files(extras)
    _require_room(folder, files)
    fileio.write_files({folder / name: content for name, content in files.items()})
    if not (folder / ".git").exists():
        _first_commit(folder, list(files))
    print(f"Made a {recipe} project in {folder}. Run `dvc repro` there.{missing}")


def _check(params: Params, folder: Path) -> str:
    """Check the params, and return a line that names any of the user's components that the folder still lacks."""
    with contextlib.suppress(ModuleMissing), contextlib.chdir(folder if folder.is_dir() else Path()):
        check_params(resolve_pixels(params, None))
    files = sorted({name.partition(":")[0].replace(".", "/") for _, name in named(params)})
    absent = [f"{name}.py" for name in files if not any((folder / f"{name}{end}").exists() for end in (".py", ""))]
    return f"\nFirst put {', '.join(absent)} in that folder, unless it is an installed package." if absent else ""


def _require_room(folder: Path, files: dict[str, bytes]) -> None:
    """Refuse a folder that has anything of the user's where a project's files go, or where its stages will write."""
    stages = YAML(typ="safe").load(files["dvc.yaml"])["stages"].values()
    written = [*map(Path, files), LOCK, paths.CHECKPOINTS, *(path for stage in stages for path in outputs(stage))]
    parents = {folder / parent for path in written for parent in path.parents}
    if blocking := [path for path in sorted(parents) if os.path.lexists(path) and not path.is_dir()]:
        raise UserError(f"{blocking[0]} is a file, where a project needs a folder. Give a new folder.")
    if taken := files_in(folder / path for path in written):
        raise UserError(
            f"{folder} already has files where a project writes its own, so nothing was written:{listed(taken)}\n"
            "Give a new folder, or move them."
        )


def _setting(setting: str) -> tuple[str, Any]:
    name, equals, text = setting.partition("=")
    if not equals:
        raise UserError(f"--set takes section.key=value, not {setting!r}.")
    if name in TEXT_PARAMS and text != "null":
        return name, text
    try:
        load_yaml(text)
        return name, YAML().load(text)
    except YAMLError:
        raise UserError(f"The value in --set {setting!r} is not valid YAML. A list is written [1, 2].") from None


def _anchor(setting: str, folder: Path) -> str:
    """Rewrite a path that was typed from the working directory as the project will read it: relative, if inside it."""
    name, _, text = setting.partition("=")
    if name == "data.source" and is_url(text):
        require_no_credential(text)
    if (name == "data.source" and is_path(text)) or (name in MODEL_FOLDERS and Path(text).exists()):
        path = locate_for_pipeline(text, folder) if name == "data.source" else Path(text).resolve()
        # As typed comes first, so that a link in the project to images on another disk stays relative.
        for place, home in ((_unresolved(text), _unresolved(folder)), (path, folder.resolve())):
            if place.is_relative_to(home) and (place.exists() or not path.exists()):  # the second is a glob
                return f"{name}={place.relative_to(home).as_posix()}"
        return f"{name}={path}"
    return setting


def _unresolved(path: str | Path) -> Path:
    """Make a path absolute without following its links."""
    return Path(os.path.normpath(Path(path).absolute()))


def _first_commit(folder: Path, names: list[str]) -> None:
    """Make the commit that `dvc exp run` needs to start from, even where git knows no author."""

    def git(*words: str) -> bool:
        return subprocess.run(["git", "-C", folder, *words], capture_output=True, check=False).returncode == 0

    commit = ("commit", "-m", "Start a latentry project")
    nobody = ("-c", "user.name=latentry", "-c", "user.email=latentry@localhost")
    if not (git("init") and git("add", "--force", "--", *names) and (git(*commit) or git(*nobody, *commit))):
        raise UserError(f"The files are in {folder}, but git could not commit them. Run `git init` and commit there.")
