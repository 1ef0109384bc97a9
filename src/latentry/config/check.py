"""Check params before any work. This imports the components that they name, and so torch."""

from itertools import islice, product

from latentry.config.combinations import check_components
from latentry.config.components import KINDS, model_components
from latentry.config.resolve import resolve_rule
from latentry.config.schema import Params
from latentry.config.space import Range, Space, read_space
from latentry.errors import UserError

MOST_CHECKED = 200  # combinations in a search. Past these, an unsupported one fails as its trial starts
# The params that choose components or decide whether they combine.
DECIDING = (
    *(kind.param for kind in KINDS.values()),
    *(f"model.{key}" for key in ("hierarchy", "skip", "pixelcnn", "latent_size")),
    *(f"objective.{key}" for key in ("bound", "samples", "estimator", "free_bits")),
    "train.crop",
)


def check_params(params: Params) -> None:
    check_components(params := resolve_rule(params))
    space = read_space(params)
    if "model.conditional" in space:
        raise UserError("Nats with and without the label do not compare. Give model.conditional one value.")
    if space and params.tune.trials:
        if params.train.epochs == 0:
            raise UserError("With train.epochs 0 there is nothing to search: set tune.trials to 0.")
        _check_betas(params, space)
        _check_choices(params, space)


def _check_betas(params: Params, space: Space) -> None:
    if (betas := space.get("objective.beta")) is None:
        return
    shown = {params.objective.beta, *params.tune.show_betas}
    if untried := shown - {params.objective.beta, *(betas if isinstance(betas, list) else [])}:
        raise UserError(
            f"tune.show_betas has {min(untried):g}, which is not tried. Add it to the list of objective.beta."
        )
    if params.tune.trials != "auto" and len(shown) > params.tune.trials:
        raise UserError("tune.trials is too few for objective.beta and all of tune.show_betas. Raise it.")


def _check_choices(params: Params, space: Space) -> None:
    deciding = {n: [v.low, v.high] if isinstance(v, Range) else v for n, v in space.items() if n.startswith(DECIDING)}
    for values in islice(product(*deciding.values()), MOST_CHECKED):
        try:
            check_components(params.replace(choice := dict(zip(deciding, values, strict=True))))
        except UserError as error:
            tried = ", ".join(f"{name} {value}" for name, value in choice.items())
            raise UserError(f"The search would try {tried}. {error} Or narrow the space.") from None
    own = params.model
    pairs = product(
        [own.network, *deciding.get("model.network", [])], [own.likelihood, *deciding.get("model.likelihood", [])]
    )
    models = [own.model_copy(update={"network": network, "likelihood": likelihood}) for network, likelihood in pairs]
    found = [model_components(model, params.data.pixels not in ("levels", "auto"))["likelihood"] for model in models]
    if len(measures := {one.cls.measure or "undeclared " + one.name: one.name for one in found}) > 1:
        mixed = " with ".join(f"{name} ({measure.split()[0]})" for measure, name in measures.items())
        raise UserError(
            f"The search mixes the likelihood {mixed}. Nats of a mass and of a density do not compare: "
            "search only likelihoods that declare the same `measure`."
        )
