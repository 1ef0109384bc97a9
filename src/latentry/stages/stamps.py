"""Fingerprints of what DVC cannot see: the code that a stage imports, and files outside the project."""

import re
from functools import cache
from pathlib import Path

from latentry import project
from latentry.project import PACKAGE

IMPORT = re.compile(r"^\s*from latentry([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
ASSETS = {"reporting": "assets", "data": "sample"}


def code_stamp(stage: str) -> str:
    """Changes with the stage's module, any latentry module that it imports, and their assets."""
    files, waiting = set(), [PACKAGE / "stages" / f"{stage}.py"]
    while waiting:
        if (file := waiting.pop()) not in files:
            files.add(file)
            waiting += _imports(file)
    for folder in {file.parent for file in files if file.parent.name in ASSETS}:
        files.update((folder / ASSETS[folder.name]).iterdir())
    return project.digest({file.relative_to(PACKAGE).as_posix(): project.file_digest(file) for file in files})


@cache
def _imports(file: Path) -> list[Path]:
    found = []
    for module, names in IMPORT.findall(file.read_text(encoding="utf-8")):
        base = PACKAGE.joinpath(*module.split("."))
        found += [base.with_suffix(".py"), *(base / f"{name}.py" for name in re.findall(r"\w+", names))]
    return [path for path in found if path.is_file()]
