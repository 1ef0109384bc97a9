"""Check that components go together. That follows from what each declares, never from its name."""

from collections.abc import Iterator

from latentry.config.components import (
    KINDS,
    SelectedComponent,
    built_in_components,
    built_ins,
    known_options,
    losses,
    metrics,
    model_components,
    sampler_of,
)
from latentry.config.schema import Model, Params
from latentry.config.validation import convert, hints, unknown
from latentry.errors import UserError

SHARED_OPTIONS = ("model.latent_size", "model.width")  # which a user's component may read
# What a component can list in its `needs`: a true attribute of another, and how a message says it.
PROPERTIES = {
    "network.vector": "one vector of latents",
    "network.spatial": "latents at the positions of a map",
    "network.takes_skips": "a network that takes skip connections",
    "network.takes_pretrained": "a network that has pretrained weights",
    "network.patchwise": "a network that finds defects",
    "posterior.real": "latents that are real numbers of either sign",
    "posterior.diagonal_gaussian": "a diagonal Gaussian posterior",
    "posterior.quantised": "a codebook's codes",
    "posterior.stochastic": "a posterior that has more than one latent for an image",
    "posterior.reparameterised": "exact gradients through its samples",
    "posterior.takes_score_function": "a KL in closed form, and a posterior whose support does not move",
    "prior.closed_form_kl": "a KL in closed form",
    "prior.any_size": "a prior that takes a map of any size",
    "likelihood.mass": "a probability for each level",
    "likelihood.independent_channels": "a distribution for each pixel value alone",
    "likelihood.density": "a density, whose mean is the decoder's output",
}


def check_components(params: Params) -> None:
    """Refuse unknown keys, bad options, and components that do not combine."""
    _check_keys(params)
    for chosen in check_combination(params):
        if ":" in chosen.name:
            _check_option_names(chosen)
        chosen.arguments()
        chosen.cls.check_params(params, {name.partition(".")[2]: value for name, value in chosen.values.items()})


def check_combination(params: Params) -> list[SelectedComponent]:
    """Return the components, if they combine. What depends on `data.pixels: auto` is checked once that is resolved."""
    model, pixels = params.model, params.data.pixels
    found = model_components(model, pixels not in ("levels", "auto"))
    if found["network"].cls.own_posterior and (model.posterior != Model().posterior or model.hierarchy > 1):
        raise UserError(
            f"{found['network'].label} is a hierarchy with a posterior of its own. "
            "Set model.network to conv, or model.posterior to gaussian and model.hierarchy to 1."
        )
    every = [*found.values(), sampler_of(model), *losses(params), *metrics(params)]
    for chosen in every:
        if pixels != "auto" and chosen.cls.binary_pixels is (pixels == "levels"):
            suited = "dynamic or threshold" if chosen.cls.binary_pixels else "levels"
            raise UserError(f"{chosen.label} does not suit data.pixels {pixels}. Set data.pixels to {suited}.")
        if {"reconstructions", "decoder", "features"} & set(chosen.cls.inputs()) and chosen.kind == "loss":
            _check_reconstructions(chosen.label, params, every)
    if len(adversarial := [chosen.name for chosen in every if chosen.cls.has("adversarial")]) > 1:
        raise UserError(f"objective.losses can have one adversarial term. Take out {' or '.join(adversarial)}.")
    needs = [(chosen.label, need) for chosen in every for need in chosen.cls.needs]
    for label, need in [*needs, *_needs_of_params(params, found["network"])]:
        if need not in PROPERTIES:
            raise UserError(f"{label} needs {need!r}, which is none of {', '.join(PROPERTIES)}.")
        kind, attribute = need.split(".")
        if not found[kind].cls.has(attribute):
            able = " or ".join(name for name, cls in built_ins(kind).items() if cls.has(attribute))
            other = KINDS[kind].param if found[kind].cls.selectable else ""
            fix = f"Set {other} to {able}, or change" if other else "Change one of them, such as"
            raise UserError(
                f"{label} needs {PROPERTIES[need]}, which {found[kind].label} does not give. {fix} {label.split()[0]}."
            )
    return every


def _needs_of_params(params: Params, network: SelectedComponent) -> Iterator[tuple[str, str]]:
    model, objective = params.model, params.objective
    settings = [
        ("model.skip", model.skip, ["network.takes_skips"]),
        ("model.conditional", model.conditional, ["posterior.stochastic"]),  # or no KL keeps the class out of z
        ("model.pretrained", model.pretrained, ["network.takes_pretrained", "likelihood.density"]),
        ("objective.samples above 1", objective.samples > 1, ["posterior.stochastic"]),
        ("objective.bound iwae", objective.bound == "iwae", ["posterior.reparameterised"]),
        (
            "objective.estimator score",
            objective.estimator == "score",
            ["posterior.takes_score_function", "prior.closed_form_kl"],
        ),
        ("train.crop", params.train.crop_side and network.cls.has("takes_crops"), ["prior.any_size"]),
    ]
    return ((label, need) for label, on, needs in settings if on for need in needs)


def _check_reconstructions(label: str, params: Params, every: list[SelectedComponent]) -> None:
    if slow := [chosen.label for chosen in every if chosen.cls.has("sequential")]:
        raise UserError(f"{label} needs a reconstruction at every step, and {slow[0]} is too slow. Turn one off.")
    if params.objective.estimator == "score":
        raise UserError(f"objective.estimator score leaves the encoder no gradient from {label}. Set it to pathwise.")


def _check_option_names(own: SelectedComponent) -> None:
    """Refuse an option of a user's component that would get the value of one of latentry's keys."""
    built_in = built_in_components(kind for kind in KINDS if kind != "source")
    taken = {*hints(Params), *(name for one in built_in for name in one.options)}
    inherited = {name for one in built_in if issubclass(own.cls, one.cls) for name in one.options}
    if shared := sorted(own.options.keys() & taken - inherited - set(SHARED_OPTIONS)):
        key = shared[0].partition(".")[2]
        raise UserError(
            f"{own.label} has an option `{key}`, which would get the value of latentry's own {shared[0]}. "
            f"Rename it in the constructor, for example to `my_{key}`."
        )


def _check_keys(params: Params) -> None:
    """Refuse unknown keys. An unused component's option may stay in the file, so that one change switches to it."""
    options, fields = known_options(params), hints(Params)
    used = {name for chosen in check_combination(params) for name in chosen.options}
    for section in ("data", "model", "objective", "evaluate"):
        for key, value in getattr(params, section).model_extra.items():
            if (name := f"{section}.{key}") in used or value is None:
                continue
            if name not in options:
                raise unknown(name, [*fields, *options])
            (hint, default), owner = options[name]
            convert(hint, value, name)
            if default is None and ":" not in owner.name:  # it was set on purpose, and would do nothing
                raise UserError(f"{name} needs {owner.label}. Set that, or {name} to null.")
