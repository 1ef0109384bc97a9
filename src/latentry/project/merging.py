"""Carry the changes between two versions of a template into a user's copy of it. Each function maps texts to a text."""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ruamel.yaml.error import YAMLError

from latentry.config.file import dump_with_comments, load_with_comments, load_yaml

COMMENT = re.compile(r"(?:^|(?<=\s))# .*$", re.MULTILINE)


def merge_text(users: str, old: str, new: str) -> str | None:
    """Merge line by line. Return None if the user changed lines that the template did too."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("users", "old", "new")]
        for path, text in zip(paths, (users, old, new), strict=True):
            path.write_text(text, encoding="utf-8")
        done = subprocess.run(["git", "merge-file", "-p", *paths], capture_output=True, encoding="utf-8", check=False)
    return None if done.returncode else done.stdout


def merge_ignore_rules(users: str, old: str, new: str) -> str:
    added = [line for line in new.splitlines() if line and line not in users.splitlines() + old.splitlines()]
    if not added:
        return users
    return merge_text(users, old, new) or "\n".join([users.rstrip("\n"), *added, ""])


def merge_graph(users: str, old: str, new: str) -> str:
    """Merge a dvc.yaml by meaning, so that the user's stages, deps and options stay wherever they are in the file."""
    values = load_with_comments(users)
    _merge_values(values, load_yaml(old), load_with_comments(new))
    merged = dump_with_comments(values)
    if (by_line := merge_text(users, old, new)) and _same(by_line, merged):
        return by_line
    if _same(users, merged):
        return users
    return merged + "".join(f"{comment}\n" for comment in COMMENT.findall(users) if comment not in merged + old)


def _merge_values(users: Any, old: Any, new: Any) -> None:
    """Merge into `users` in place. What the user removed stays removed, and what they changed stays as they have it."""
    if isinstance(new, list):
        for item in old:
            if item in users and item not in new:
                users.remove(item)
        users.extend(item for item in new if item not in users and item not in old)
        return
    for key, value in old.items():
        if key not in new and users.get(key) == value:
            del users[key]
    for key, value in new.items():
        kind = next((kind for kind in (dict, list) if isinstance(value, kind)), None)
        if kind and isinstance(users.get(key), kind):
            _merge_values(users[key], old[key] if isinstance(old.get(key), kind) else kind(), value)
        elif users.get(key) == old.get(key):
            users[key] = value


def _same(first: str, second: str) -> bool:
    """Tell whether two graphs mean the same to DVC, which ignores the order of every list but one of commands."""

    def unordered(value: Any) -> Any:
        if isinstance(value, dict):
            return sorted((str(key), item if key == "cmd" else unordered(item)) for key, item in value.items())
        return sorted((unordered(item) for item in value), key=repr) if isinstance(value, list) else value

    try:
        return bool(unordered(load_yaml(first)) == unordered(load_yaml(second)))
    except YAMLError:
        return False
