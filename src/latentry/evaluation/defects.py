"""Judge a model that finds defects. The test split has no say."""

from collections.abc import Mapping
from typing import Any

from latentry.evaluation.comparisons import comparisons
from latentry.evaluation.verdict import MIN_VALIDATION_IMAGES, Advice, Finding, is_collapsed
from latentry.record import Record

WEAK_AUROC = 0.7
MORE_GOOD_IMAGES = Advice("data.source", "Add good images to {}.")


def defects_verdict(metrics: Mapping[str, Any], training: Record) -> dict[str, Any]:
    """Return what `verdict` does for other models. Labelled defects count where there are any, and else pasted ones."""
    held, good = metrics["validation"], metrics["defects"]["reference_images"]
    key = "auroc" if "auroc" in held else "pasted_auroc"
    rival = next(one for one in comparisons(metrics) if one.metric == key)
    longer = Advice(training.tags.get("length_param", "train.max_steps"), "Raise {} to train for longer.")
    finding = Finding("healthy", f"It tells {'labelled' if key == 'auroc' else 'pasted'} defects from good images.")
    if diverged := training.tags.get("diverged"):
        finding = Finding("diverged", diverged)
    elif is_collapsed(held):
        finding = Finding("collapsed", "The decoder ignores its latents.", Advice("objective.beta", "Lower {}."))
    elif good < MIN_VALIDATION_IMAGES:
        reason = f"Validation has too few good images to judge the model or to set p_value by: {good}."
        finding = Finding("inconclusive", reason, MORE_GOOD_IMAGES)
    elif held[key] < WEAK_AUROC:
        advice = Advice("data.size", "If the defects are small, raise {}. Otherwise give each kind of part a model.")
        finding = Finding("misses defects", "Good images vary about as much as defects do.", advice)
    elif rival.loses:
        finding = Finding("worse than a baseline", f"On validation images it loses to {rival.label}.", longer)
    line = f"On validation images: {rival.values} for {rival.label}. It is {rival.outcome}."
    if key != "auroc":
        line += " Real defects can be easier or harder, so put some in the validation split if you have any."
    return {
        "state": finding.state,
        "reason": finding.reason,
        "jobs": {"inspect": line},
        "advice": finding.advice.text.format(finding.advice.param),
        "param": finding.advice.param,
    }
