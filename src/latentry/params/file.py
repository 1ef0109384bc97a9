"""Read params.yaml as DVC does: YAML 1.2, in which 1e-3 is a number."""

from itertools import islice, product
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from latentry.errors import UserError
from latentry.params.combinations import READ, conflict
from latentry.params.schema import Model, Params
from latentry.params.space import Range, Space, read_space
from latentry.params.typed import build

MOST_CHECKED = 20_000  # combinations of parts in a search. Past these, an unsupported one fails as its trial starts


def parse(values: Any) -> Params:
    """Checked params, the search space included."""
    if values is None:
        raise UserError("it is empty. Restore it, or copy the one that `latentry init` writes.")
    params = build(Params, values)
    space = read_space(params)
    if params.tune.trials:
        _check_search(params, space)
    return params


def _check_search(params: Params, space: Space) -> None:
    def choices(name: str, own: Any) -> list[Any]:
        return [own, *(values if isinstance(values := space.get(name), list) else [])]

    model, shown = params.model, set(params.tune.show_betas) if "objective.beta" in space else set()
    if untried := shown - set(choices("objective.beta", params.objective.beta)):
        raise UserError(
            f"tune.show_betas has {min(untried):g}, which is not tried. Add it to tune.space.objective.beta."
        )
    if len(shown | {params.objective.beta}) > params.tune.trials:
        raise UserError("tune.trials is too few for objective.beta and all of tune.show_betas. Raise it.")
    kinds = product(choices("model.network", model.network), choices("model.likelihood", model.likelihood))
    likelihoods = {Model(network, likelihood=kind).likelihood_for(params.data.pixels) for network, kind in kinds}
    if "gaussian" in likelihoods and len(likelihoods) > 1:
        raise UserError(
            "tune.space mixes the gaussian likelihood, a density, with a mass, and their nats do not compare. "
            "Give model.likelihood one value other than auto."
        )
    parts = {name: [v.low, v.high] if isinstance(v, Range) else v for name, v in space.items() if name in READ}
    given = params.flat()
    for values in islice(product(*parts.values()), MOST_CHECKED):
        if found := conflict(given | (choice := dict(zip(parts, values, strict=True)))):
            tried = ", ".join(f"{name} {value}" for name, value in choice.items())
            raise UserError(f"tune.space would try {tried}. {found[0]} Narrow the space.")


def read_params(path: Path) -> Params:
    try:
        return parse(YAML(typ="safe", pure=True).load(path.read_bytes()))
    except FileNotFoundError:
        raise UserError(f"There is no {path} here. Change to a project, or run `latentry init DIR`.") from None
    except MarkedYAMLError as error:
        odd = any(space in path.read_bytes() for space in (b"\t", "\N{NO-BREAK SPACE}".encode()))
        mend = "Replace its tabs and no-break spaces with plain spaces" if odd else "Mend that line or the one above"
        raise UserError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}. {mend}.") from error
    except YAMLError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
