"""Read params.yaml as DVC does: YAML 1.2, in which 1e-3 is a number."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from latentry.errors import UserError
from latentry.params.schema import Params
from latentry.params.space import read_space
from latentry.params.typed import build


def parse(values: Any) -> Params:
    """Checked params, the search space included."""
    params = build(Params, values)
    space = read_space(params)
    shown = space.get("objective.beta", [])
    for beta in params.tune.show_betas:
        if params.tune.trials and beta != params.objective.beta and not (isinstance(shown, list) and beta in shown):
            raise UserError(f"tune.show_betas has {beta:g}, which is not tried. List it in tune.space.objective.beta.")
    return params


def read_params(path: Path) -> Params:
    try:
        return parse(YAML(typ="safe", pure=True).load(path.read_bytes()))
    except FileNotFoundError:
        raise UserError(f"There is no {path} here. Change to a project, or run `latentry init DIR`.") from None
    except MarkedYAMLError as error:
        raise UserError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}. Mend that line.") from error
    except YAMLError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
