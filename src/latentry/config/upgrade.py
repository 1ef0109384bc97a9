"""Rewrite the params.yaml of release 0.3.0 so that it means today what it meant then."""

import re
from collections.abc import Mapping
from typing import Any

from ruamel.yaml.comments import CommentedMap, CommentedSeq

from latentry.config.added_and_removed import REMOVED
from latentry.config.components import known_options
from latentry.config.file import dump_with_comments, load_with_comments, load_yaml, parse
from latentry.config.schema import Params
from latentry.errors import UserError

# What a param was in a file that left it out, where today's default differs.
EARLIER_DEFAULTS = {
    "data.pixels": "dynamic",
    "selection.rule": "elbo",
    "tune.trials": 0,
    "tune.search": "random",
    "tune.share": 0.4,
}
TO_DELETE = "latentry-deletes-this-line"  # deleting the key itself would take the comments below it too


def upgraded_params(text: str, size: int | None = None) -> str:
    """Return `text` without the removed params, keeping its comments. A file that needs nothing comes back as it is.

    `size` is written as `data.size`, if it is given.
    """
    before, values = load_yaml(text), load_with_comments(text)
    if not isinstance(values, CommentedMap):
        raise UserError("params.yaml must hold `key: value` lines. Restore it.")
    removed = {name: _take(values, name) for name in REMOVED}
    if perceptual := removed["objective.perceptual"]:
        losses = values["objective"].get("losses") or _inline({})
        if "perceptual" not in losses:
            losses.insert(0, "perceptual", perceptual)
        _put(values, "objective.losses", losses)
    if removed["generate.frechet"]:
        _put(values, "generate.kid", True)
    for name, value in EARLIER_DEFAULTS.items():
        section, key = name.split(".")
        if key not in (values.get(section) or {}):
            _put(values, name, value)
    if size:
        _put(values, "data.size", size)
    if removed["tune.space"]:
        _write_space_in_place(values, before["tune"]["space"])
    upgraded = _text(values)
    _params(values)
    return text if load_yaml(upgraded) == before else upgraded


def _write_space_in_place(values: CommentedMap, space: Mapping[str, Any]) -> None:
    """Move the entries of `tune.space` to their params' places. Those replaced all the lists, and null replaced one."""
    entries: dict[str, Any] = {}
    for section, content in space.items():
        if not isinstance(content, Mapping):
            raise UserError(f"Cannot upgrade tune.space.{section}. Write its list in that param's own place.")
        for key, entry in content.items():
            if (section, key) == ("objective", "losses") and isinstance(entry, Mapping):
                entries |= {f"objective.losses.{loss}": weights for loss, weights in entry.items()}
            elif (section, key) == ("objective", "perceptual"):
                entries["objective.losses.perceptual"] = entry
            else:
                entries[f"{section}.{key}"] = entry
    wanted = {name: entry for name, entry in entries.items() if entry is not None}

    params = _params(values)
    starts = params.flat()
    for name in params.space:
        if wanted or name in entries:
            _put(values, name, starts[name])
    for name, entry in wanted.items():
        if name not in starts and (option := known_options(params).get(name)):
            starts[name] = option[0].default
        start = starts.get(name, 0.0)
        if isinstance(entry, Mapping):
            _put(values, name, _inline({"start": start, **entry}))
        else:
            _put(values, name, _inline([start, *(choice for choice in entry if choice != start)]))
    if lost := wanted.keys() - _params(values).space.keys():
        raise UserError(
            f"Cannot upgrade tune.space.{min(lost)}. If it is an option of your own component, give it a type hint. "
            "Otherwise take it out of tune.space."
        )


def _take(values: CommentedMap, name: str) -> Any:
    """Remove a param, and return its value."""
    section, key = values.get(name.split(".")[0]), name.split(".")[1]
    if not isinstance(section, CommentedMap) or key not in section:
        return None
    value = section[key]
    if section.fa.flow_style():
        del section[key]
    else:
        section[key] = TO_DELETE
    return value


def _put(values: CommentedMap, name: str, value: Any) -> None:
    """Set a param. A new one goes first in its section, where it cannot come between a comment and the next section."""
    *sections, key = name.split(".", 2)
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = CommentedMap()
        values = values[section]
    if key in values:
        values[key] = value
    else:
        values.insert(0, key, value)


def _inline(value: list[Any] | dict[str, Any]) -> Any:
    """Return a list or a mapping that is written on one line."""
    inline = CommentedSeq(value) if isinstance(value, list) else CommentedMap(value)
    inline.fa.set_flow_style()
    return inline


def _text(values: CommentedMap) -> str:
    return re.sub(rf"(?m)^ +\w+: {TO_DELETE}.*\n", "", dump_with_comments(values))


def _params(values: CommentedMap) -> Params:
    try:
        return parse(load_yaml(_text(values)))
    except UserError as error:
        raise UserError(f"Cannot upgrade params.yaml. {error}") from None
