"""Read latentry's stages as the templates declare them, and as a project's dvc.yaml and dvc.lock have them."""

import subprocess
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from latentry.errors import UserError
from latentry.project.paths import TEMPLATES

GRAPH, LOCK = Path("dvc.yaml"), Path("dvc.lock")

Stages = dict[str, dict[str, Any]]


def template(name: str) -> str:
    return (TEMPLATES / name).read_text(encoding="utf-8")


@cache
def template_stages() -> Stages:
    return YAML(typ="safe").load(template("stages.yaml") + template("stages-diffusion.yaml"))["stages"]


def read_stages(path: Path) -> Stages:
    """Read latentry's stages from a dvc.yaml or dvc.lock, which need not exist."""
    try:
        stages = YAML(typ="safe").load(path.read_bytes())["stages"] if path.exists() else {}
        return {name: stage for name, stage in stages.items() if name in template_stages()}
    except (YAMLError, KeyError, TypeError, AttributeError):
        raise UserError(f"Cannot read the stages in {path}. `dvc status` says what is wrong with it.") from None


def outputs(stage: dict[str, Any]) -> dict[Path, bool]:
    """Return the outputs of a stage in a dvc.yaml, each with whether DVC caches it."""
    outs = [out for kind in ("outs", "metrics", "plots") for out in stage.get(kind, ())]
    entries: list[dict[str, Any]] = [{out: {}} if isinstance(out, str) else out for out in outs]
    return {Path(name): (options or {}).get("cache", True) for entry in entries for name, options in entry.items()}


def output_of(*command: str | Path) -> str:
    """Return what a git or DVC command prints, which is nothing if it fails."""
    return subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", check=False).stdout
