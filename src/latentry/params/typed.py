"""Turn plain YAML or JSON values into frozen dataclasses, or say exactly what is wrong with them."""

import dataclasses
import difflib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from latentry.errors import UserError

T = TypeVar("T")
HABITS = {"lr": "learning_rate", "optimizer": "optimiser", "z_dim": "latent_size"}
NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false", NoneType: "null"}


@dataclasses.dataclass(frozen=True)
class Within:
    """Bounds on a number, for `Annotated`."""

    low: float
    high: float = math.inf
    open_low: bool = False

    def holds(self, value: float) -> bool:
        return (self.low < value if self.open_low else self.low <= value) and value <= self.high

    def __str__(self) -> str:
        low = f"above {self.low}" if self.open_low else f"at least {self.low}"
        return low if self.high == math.inf else f"{low} and at most {self.high}"


class _Mismatch(Exception):
    pass


def build(kind: type[T], values: Any, where: str = "", known: Sequence[str] = ()) -> T:
    """The dataclass `kind` from a mapping. Absent keys take their defaults; `where` prefixes names in messages."""
    values = {} if values is None else values
    if not isinstance(values, Mapping):
        raise UserError(f"{where.rstrip('.') or 'The file'} must hold `key: value` lines, not {_show(values)}.")
    hints = get_type_hints(kind, include_extras=True)
    known = known or [where + name for name in (*hints, *leaves(kind))]
    for key in values:
        if key not in hints:
            raise unknown(f"{where}{key}", known)
    sections = {
        key: build(hints[key], v, f"{where}{key}.", known)
        for key, v in values.items()
        if dataclasses.is_dataclass(hints[key])
    }
    return kind(**sections, **{k: convert(hints[k], v, where + k) for k, v in values.items() if k not in sections})


def unknown(name: str, known: Sequence[str]) -> UserError:
    key = name.rpartition(".")[2]
    misplaced = [other for other in known if other.rpartition(".")[2] == HABITS.get(key, key)]
    nearest = difflib.get_close_matches(name, misplaced or known, 1, 0)[0]
    return UserError(f"{name} is not a param. The nearest is {nearest}.")


def leaves(kind: type, where: str = "") -> dict[str, Any]:
    """The type of every param under `kind`, by dotted name."""
    found: dict[str, Any] = {}
    for key, hint in get_type_hints(kind, include_extras=True).items():
        found |= leaves(hint, f"{where}{key}.") if dataclasses.is_dataclass(hint) else {where + key: hint}  # type: ignore[arg-type]
    return found


def flatten(values: Mapping[str, Any], where: str = "") -> Iterator[tuple[str, Any]]:
    """Nested mappings as (dotted name, value)."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{where}{key}.")
        else:
            yield f"{where}{key}", value


def convert(hint: Any, value: Any, name: str) -> Any:
    try:
        return _convert(hint, value)
    except _Mismatch:
        quoted = " Take its quotes off." if isinstance(value, str) and re.fullmatch(r"[\d.e-]+", value) else ""
        raise UserError(f"{name} must be {_describe(hint)}, not {_show(value)}.{quoted}") from None


def _convert(hint: Any, value: Any) -> Any:
    origin, args = get_origin(hint), get_args(hint)
    number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
    if origin is Annotated:
        if args[1].holds(converted := _convert(args[0], value)):
            return converted
    elif origin in (Union, UnionType):
        for option in args:
            try:
                return _convert(option, value)
            except _Mismatch:
                continue
    elif origin is Literal:
        if value in args and not isinstance(value, bool):
            return args[args.index(value)]
    elif origin is tuple:
        if isinstance(value, list | tuple) and (args[-1] is ... or len(value) == len(args)):
            return tuple(_convert(args[0], item) for item in value)
    elif origin is dict:
        if value is None or isinstance(value, Mapping):
            return dict(value or {})
    elif hint in (int, float):
        if number and hint(value) == value:
            return hint(value)
    elif isinstance(value, hint):
        return value
    raise _Mismatch


def _describe(hint: Any) -> str:
    origin, args = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return f"{_describe(args[0])} ({args[1]})"
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, args))
    if origin is Literal:
        return "one of " + ", ".join(map(str, args))
    if origin is tuple:
        return f"a list{'' if args[-1] is ... else f' of {len(args)}'}, each {_describe(args[0])}"
    return "`key: value` lines" if origin is dict else NAMES[hint]


def _show(value: Any) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)[:80]
