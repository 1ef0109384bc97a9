"""Carry the changes between two versions of a template into a user's copy of it. Each function maps texts to a text."""

import io
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

COMMENT = re.compile(r"(?:^|(?<=\s))# .*$", re.MULTILINE)


def merge_text(users: str, old: str, new: str) -> str | None:
    """Line by line. None if the user changed lines that the template did too."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("users", "old", "new")]
        for path, text in zip(paths, (users, old, new), strict=True):
            path.write_text(text, encoding="utf-8")
        done = subprocess.run(["git", "merge-file", "-p", *paths], capture_output=True, encoding="utf-8", check=False)
    return None if done.returncode else done.stdout


def merge_ignore_rules(users: str, old: str, new: str) -> str:
    added = [line for line in new.splitlines() if line and line not in users.splitlines() + old.splitlines()]
    return merge_text(users, old, new) or "\n".join([users.rstrip("\n"), *added, ""]) if added else users


def merge_graph(users: str, old: str, new: str) -> str:
    """By meaning, so that the user's stages, deps and options stay wherever they are in the file."""
    values = _yaml().load(users)
    _merge_values(values, _plain(old), _yaml().load(new))
    merged = _dump(values)
    if (by_line := merge_text(users, old, new)) and _same(by_line, merged):
        return by_line
    if _same(users, merged):
        return users
    return merged + "".join(f"{comment}\n" for comment in COMMENT.findall(users) if comment not in merged + old)


def _merge_values(users: Any, old: Any, new: Any) -> None:
    """In place. What the user removed stays removed, and what they changed stays as they have it."""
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


def merge_params(users: str, old: str, new: str, defaults: dict[str, Any]) -> str:
    """Add each missing param at its default, with its comment. Of the user's lines, only latentry's comments change."""
    wanted, earlier = _params_of(new), _params_of(old)
    users = _as_blocks(users if users.endswith("\n") else users + "\n", list(wanted))
    lines, values = io.StringIO(users).readlines(), _yaml().load(users)
    for path, (comment, before) in wanted.items():
        section = values[path[0]] if len(path) == 2 else values
        if path[-1] in (section or {}):
            row, stale = section.lc.data.get(path[-1], [None])[0], earlier.get(path, ("",))[0]
            if row is not None and stale and lines[row].rstrip().endswith(stale):
                lines[row] = lines[row].replace(stale, comment).rstrip() + "\n"
        else:
            is_section = any(len(other) == 2 and other[:1] == path for other in wanted)
            value = "" if is_section else f" {_inline(defaults.get('.'.join(path), {}))}"
            indent = " " * (section.lc.col if section else 2)
            line = f"{f'{indent}{path[-1]}:{value}':<28} {comment}".rstrip() + "\n"
            if len(path) == 1:
                lines += ["\n", line]
            else:
                lines.insert(_row_after(lines, values, path[0], before), line)
            values = _yaml().load("".join(lines))
    return "".join(lines)


def _params_of(template: str) -> dict[tuple[str, ...], tuple[str, str | None]]:
    """Each section and param in order, with its comment and the key before it."""
    lines, values = template.splitlines(), _yaml().load(template)

    def comment(section: Any, key: str) -> str:
        return "".join(COMMENT.findall(lines[section.lc.key(key)[0]]))

    found: dict[tuple[str, ...], tuple[str, str | None]] = {}
    for name, section in values.items():
        found[name,] = (comment(values, name), None)
        keys = list(section) if isinstance(section, dict) else []
        for before, key in zip([None, *keys], keys, strict=False):
            found[name, key] = (comment(section, key), before)
    return found


def _row_after(lines: list[str], values: Any, name: str, key: str | None) -> int:
    """The row after the last line of a section's `key`, or after the section's name."""
    if not values[name] or key not in values[name].lc.data:
        return int(values.lc.key(name)[0]) + 1
    last, column = values[name].lc.key(key)
    for row in range(last + 1, len(lines)):
        if (text := lines[row].lstrip()) and not text.startswith("#"):
            if len(lines[row]) - len(text) <= column and not text.startswith(("- ", "]", "}")):
                break
            last = row
    return int(last) + 1


def _as_blocks(users: str, paths: list[tuple[str, ...]]) -> str:
    """A section written as {key: value} is spread over lines if it gains a param."""
    users = re.sub(rf"^({'|'.join(path[0] for path in paths)}): *(\{{\s*\}}|null\b)", r"\1:", users, flags=re.M)
    values = _yaml().load(users)
    lacking = {path[0] for path in paths if len(path) == 2 and values.get(path[0]) and path[1] not in values[path[0]]}
    flowing = [values[name].fa for name in lacking if values[name].fa.flow_style()]
    for style in flowing:
        style.set_block_style()
    return re.sub(r"^(\w+): null\b", r"\1:", _dump(values), flags=re.M) if flowing else users


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    return yaml


def _dump(values: Any) -> str:
    _yaml().dump(values, text := io.StringIO())
    return text.getvalue()


def _inline(value: Any) -> str:
    """JSON is YAML too, but a word needs no quotes."""
    return value if isinstance(value, str) and value.isidentifier() and _plain(value) == value else json.dumps(value)


def _plain(text: str) -> Any:
    return YAML(typ="safe", pure=True).load(text)


def _same(first: str, second: str) -> bool:
    """Whether two graphs mean the same. The order of a list is of no account to DVC, but for a list of commands."""

    def unordered(value: Any) -> Any:
        if isinstance(value, dict):
            return sorted((str(key), item if key == "cmd" else unordered(item)) for key, item in value.items())
        return sorted((unordered(item) for item in value), key=repr) if isinstance(value, list) else value

    try:
        return bool(unordered(_plain(first)) == unordered(_plain(second)))
    except YAMLError:
        return False
