"""Check plain YAML or JSON values with pydantic, and say in one line what is wrong with them."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, create_model, field_validator
from pydantic_core import ErrorDetails, PydanticKnownError

from latentry.errors import UserError

HABITS = {"lr": "learning_rate", "optimizer": "optimiser", "z_dim": "latent_size"}
# By the start of pydantic's error type.
EXPECTED = {
    "int_": "a whole number",
    "float_": "a number",
    "finite_": "a number",
    "bool_": "true or false",
    "string_": "text",
    "tuple_": "a list",
    "list_": "a list",
    "too_long": "a list of {max_length}",
    "dict_": "`key: value` lines",
    "model_": "`key: value` lines",
    "greater_than_equal": "at least {ge:,g}",
    "greater_than": "above {gt:,g}",
    "less_than_equal": "at most {le:,.9g}",
    "less_than": "below {lt:,g}",
    "literal_": "one of {expected}",
}


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    @field_validator("*", mode="wrap")
    @classmethod
    def _numbers_as_numbers(cls, value: Any, convert: Any) -> Any:
        """Refuse `true` or "1" for a number. pydantic's strict mode would also refuse 1e3 for an int."""
        if type(result := convert(value)) in (int, float) and isinstance(value, bool | str):
            raise PydanticKnownError("int_type" if isinstance(result, int) else "float_type")
        return result


S = TypeVar("S", bound=Section)


def validated(kind: type[S], values: Any, where: str = "") -> S:
    """Return `values` as a `kind`, or raise a UserError. `where` prefixes the names in its message."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise _explained(error.errors(), kind, where) from None


def convert(hint: Any, value: Any, name: str) -> Any:
    """Return `value` as the type `hint`, or raise a UserError that calls it `name`."""
    holder: Any = create_model("Holder", __base__=Section, value=(hint, ...))
    try:
        return holder(value=value).value
    except ValidationError as error:
        raise _mismatch(name, error.errors()) from None


def hints(kind: type[Section], where: str = "") -> dict[str, Any]:
    """Return the type of every param under `kind`, with its bounds, by dotted name."""
    found: dict[str, Any] = {}
    for key, field in kind.model_fields.items():
        if isinstance(field.default, Section):
            found |= hints(type(field.default), f"{where}{key}.")
        elif not field.exclude:
            found[where + key] = field.rebuild_annotation()
    return found


def unknown(name: str, known: Iterable[str]) -> UserError:
    key, known = name.rpartition(".")[2], list(known)
    misplaced = [other for other in known if other.rpartition(".")[2] == HABITS.get(key, key)]
    nearest = difflib.get_close_matches(name, misplaced or known, 1, 0)[0]
    return UserError(f"{name} is not a param. The nearest is {nearest}.")


def set_dotted(values: dict[str, Any], name: str, value: Any) -> None:
    """Set a value in nested mappings by its dotted name. The name of a loss term's module can have dots of its own."""
    *sections, key = name.split(".", 2 if name.startswith("objective.losses.") else -1)
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[key] = value


def flatten(values: Mapping[str, Any], where: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings as (dotted name, value)."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{where}{key}.")
        else:
            yield f"{where}{key}", value


def _explained(errors: list[ErrorDetails], kind: type[Section], where: str) -> UserError:
    known, place = hints(kind, where), errors[0]["loc"]
    if errors[0]["type"] in ("extra_forbidden", "invalid_key"):
        return unknown(where + ".".join(map(str, place)), known)
    place = place[:1] if f"{where}{place[0] if place else ''}" in known else place[:2]
    name = (where + ".".join(map(str, place))).rstrip(".") or "The file"
    return _mismatch(name, [error for error in errors if error["loc"][: len(place)] == place])


def _mismatch(name: str, errors: list[ErrorDetails]) -> UserError:
    """Say what `name` must be. `errors` has an entry for each type of a union."""
    wanted, value = " or ".join(dict.fromkeys(map(_expected, errors))), errors[0]["input"]
    quoted = " Take its quotes off." if isinstance(value, str) and re.fullmatch(r"-?[\d.][\d.e-]*", value) else ""
    return UserError(f"{name} must be {wanted}, not {json.dumps(value, default=str, ensure_ascii=False)[:80]}.{quoted}")


def _expected(error: ErrorDetails) -> str:
    for start, words in EXPECTED.items():
        if error["type"].startswith(start):
            return words.format(**error.get("ctx", {})).replace("' or '", ", ").replace("'", "")
    return "a longer list" if error["type"] == "missing" else error["msg"].removeprefix("Input should be ")
