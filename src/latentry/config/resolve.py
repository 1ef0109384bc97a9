"""Resolve params into the values that a run uses."""

from latentry.config.components import built_ins, losses, sampler_of
from latentry.config.schema import Params


def resolve_rule(params: Params) -> Params:
    """Replace `selection.rule: auto` with the rule that judges what the objective trains for."""
    return params.replace({"selection.rule": _automatic_rule(params)}) if params.selection.rule == "auto" else params


def _automatic_rule(params: Params) -> str:
    terms = losses(params)
    if any(term.cls.downloads for term in terms) and sampler_of(params.model).cls.fitted:
        return "sample_kid"
    for term in terms:
        if term.name in built_ins("metric"):
            return term.name
    if params.objective.bound == "iwae":
        return "nll"
    return "elbo" if params.selection.kl_budget is None else "distortion"
