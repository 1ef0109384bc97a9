"""Read params.yaml as DVC does: YAML 1.2, in which 1e-3 is a number.

Reading imports no component, and so no torch, unless a component's option is a list.
"""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from latentry.config.schema import Params
from latentry.config.space import with_lists_searched
from latentry.errors import UserError

MAX_BYTES, MAX_VALUES = 256 << 10, 100_000


def parse(values: Any) -> Params:
    if values is None:
        raise UserError("it is empty. Restore it, or copy the one that `latentry init` writes.")
    return with_lists_searched(values)


def load_yaml(text: bytes | str) -> Any:
    """Return plain values. A few lines of aliases within aliases can stand for billions, so they are counted first."""
    if len(text) > MAX_BYTES:
        raise UserError(f"it is over {MAX_BYTES >> 10} kB. Keep long lists in a file of their own.")
    try:
        if (root := YAML(typ="safe", pure=True).compose(text)) and _count(root, {}) > MAX_VALUES:
            raise UserError(f"its aliases expand to over {MAX_VALUES:,} values. Take out those within other aliases.")
        return YAML(typ="safe", pure=True).load(text)
    except RecursionError:
        raise UserError("it is nested too deeply, or an alias stands within itself. Write the values out.") from None


def load_with_comments(text: str) -> Any:
    """Return values that keep their comments, quotes and layout through `dump_with_comments`."""
    return _round_trip().load(text)


def dump_with_comments(values: Any) -> str:
    _round_trip().dump(values, text := io.StringIO())
    return text.getvalue()


def _round_trip() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(type(None), lambda r, _: r.represent_scalar("tag:yaml.org,2002:null", "null"))
    return yaml


def _count(node: Node, counted: dict[int, int]) -> int:
    if isinstance(node, ScalarNode):
        return 1
    if id(node) not in counted:
        children = [child for pair in node.value for child in pair] if isinstance(node, MappingNode) else node.value
        counted[id(node)] = 1 + sum(_count(child, counted) for child in children)
    return counted[id(node)]


def read_params(path: Path) -> Params:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
        return parse(load_yaml(text))
    except FileNotFoundError:
        raise UserError(f"There is no {path} here. Change to a project, or run `latentry init DIR`.") from None
    except MarkedYAMLError as error:
        odd = any(space in text for space in (b"\t", "\N{NO-BREAK SPACE}".encode()))
        fix = "Replace its tabs and no-break spaces with plain spaces" if odd else "Fix that line or the one above"
        raise UserError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}. {fix}.") from error
    except YAMLError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
