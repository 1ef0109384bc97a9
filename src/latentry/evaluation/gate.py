"""Judge one metrics.json against another, on validation metrics."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtrit

from latentry import fileio
from latentry.config.schema import PROBE
from latentry.errors import UserError
from latentry.evaluation.protocol import OF_THE_DATA, magnitude, mismatch
from latentry.evaluation.selection import IN_NATS, Rule, is_copying
from latentry.evaluation.verdict import is_collapsed
from latentry.metrics.description import Description, describe

# Shares of the ELBO's terms, from their variation over seeds that benchmarks/seeds.py measures.
TOLERANCES = {"neg_elbo": 0.015, "reconstruction": 0.02, "kl": 0.06}
ROUNDING = 1e-4  # the share of a metric by which two machines can differ on the same weights
CONFIDENCE = 0.95
GROUPS = 20
STYLE = ".4g"  # for a metric that declares no format, since a change can be far smaller than its value
ROWS = ("neg_elbo", "reconstruction", "kl", "active_units")
ACCEPT = "If the change is meant, run `latentry gate --accept`."
RESCORE = "To score both models now instead, give --baseline NAME@champion or a model's folder."
Metrics = dict[str, Any]  # a metrics.json
Means = dict[str, float]


@dataclass(frozen=True)
class Judgement:
    status: int  # 0: it holds. 1: it regressed. 2: too few images to tell
    markdown: str


def group_means(values: np.ndarray) -> list[float]:
    """Reduce a metric's value for each image to a few means, from which two results' paired error can be had."""
    count = min(GROUPS, len(values))
    return [float(values[first::count].mean()) for first in range(count)]


def margin(differences: np.ndarray) -> float:
    """Return half the width of Student's confidence interval for the mean of `differences`."""
    count = len(differences)
    return float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * differences.std(ddof=1) / math.sqrt(count))


def read_metrics(path: Path) -> Metrics:
    """Read a metrics.json, and refuse any other file."""
    metrics = fileio.read_json(path)
    try:
        rule = Rule(**metrics.setdefault("selection", {}))
        values = [metrics["validation"][key] for key in (*ROWS, rule.metric)]
        values += [*metrics.get("group_means", {}).get(rule.metric, ()), _stderr(metrics, rule.metric) or 0]
        usable = (
            all(type(value) in (int, float) for value in values)
            and all(isinstance(metrics.get(key, {}), dict) for key in ("protocol", "model", "made_by", "unordered"))
            and "pixels" in metrics["protocol"]
            and magnitude(1, metrics["protocol"]) > 0
            and (rule.kl_budget is None or rule.kl_budget > 0)
            and 0 <= _seed_tolerance(metrics, rule.metric) < math.inf
        )
    except (KeyError, TypeError, AttributeError):
        usable = False
    if not usable:
        raise UserError(f"{path} is not a metrics.json: it needs a protocol, and validation {', '.join(ROWS)}.")
    return metrics


def flaws(result: Metrics) -> list[str]:
    """List what fails a result whatever the baseline is."""
    held = result["validation"]
    if broken := [key for key, value in held.items() if isinstance(value, float) and not math.isfinite(value)]:
        return [f"{', '.join(broken)} is not finite"]
    found = []
    if is_copying(held):
        found.append("its samples are near copies of training images")
    if is_collapsed(held):
        found.append(f"the posterior collapsed (KL {held['kl']:.2f}, {held['active_units']} active units)")
    if abs(held["neg_elbo"] - held["reconstruction"] - held["kl"]) > _default_share(result, "neg_elbo") + 1e-6:
        found.append("the negative ELBO is not reconstruction + KL")
    return found


def judge(
    baseline: Metrics, candidate: Metrics, tolerance: float | None = None, margins: Means | None = None, note: str = ""
) -> Judgement:
    """Judge a candidate by the baseline's selection rule, so that it cannot choose its own.

    `tolerance` is in the units of that rule's metric. `margins` are half the widths of the changes' intervals, where
    both models were scored image by image.
    """
    _require_comparable(baseline, candidate)
    old, new, rule = baseline["validation"], candidate["validation"], Rule(**baseline["selection"])
    rows = {key: describe(candidate, key) for key in (ROWS if rule.metric in ROWS else (rule.metric, *ROWS))}
    if not all(math.isfinite(old[key]) for key in rows):
        raise UserError("The baseline holds a metric that is not finite. Replace it: `latentry gate --accept`.")
    margins = margins or _recorded_margins(baseline, candidate, rule.metric)
    faults, doubts, limits, notes = flaws(candidate), list[str](), {}, [f"Rule: {rule}."]
    # Samples can stay good while the encoder gets worse, so their metric is not judged alone.
    judged = [rule.metric, "neg_elbo"] if rows[rule.metric].judges == "samples" else [rule.metric]
    if not rule.within_budget(old):  # over its budget, the baseline is beaten by less KL, whatever that costs
        less = new["kl"] < old["kl"] - _default_share(baseline, "kl")
        judged = [] if rule.within_budget(new) or less else [*judged, "kl"]
    elif rule.kl_budget is not None:
        limits["kl"] = rule.kl_budget
        if not rule.within_budget(new):
            faults.append(f"KL {new['kl']:.2f} is over the budget of {rule.kl_budget:g}")
    for key in judged:
        sign, half_width = rule.sign if key == rule.metric else 1, margins.get(key, 0)
        label, style = rows[key].label, rows[key].format or STYLE
        if key == rule.metric and tolerance is not None:
            allowed, source = tolerance, "given by --tolerance"
        else:
            allowed, source = _tolerance(baseline, candidate, key, margins)
        limits[key], worse = old[key] + sign * allowed, sign * (new[key] - old[key])
        notes.append(f"Tolerance{f' of {label}' if len(judged) > 1 else ''}: {allowed:{style}}, {source}.")
        if worse > allowed:
            by = f"{worse:{style}} {rows[key].unit}".strip()
            text = f"{label} {'rose' if sign > 0 else 'fell'} by {by}, where {allowed:{style}} is allowed"
            (faults if worse > half_width else doubts).append(text)
        elif worse + half_width > allowed:
            notes.append("The interval reaches past the limit: more validation images would settle it.")
    theirs, ours = (result.get("model", {}).get("weights_sha256") for result in (baseline, candidate))
    if theirs and theirs == ours:
        note = "The weights are identical to the baseline's, so this checks only that they still score the same."
    lines = [
        f"### latentry gate: {'regressed' if faults else 'too few images to tell' if doubts else 'holds'}",
        "",
        *_table(rule, rows, old, new, limits, margins),
        "",
        " ".join([*notes, note]).strip(),
        *(f"- **Fails:** {fault}." for fault in faults),
        *(f"- **Cannot tell:** {doubt}, but the interval includes 0. Add validation images." for doubt in doubts),
    ]
    return Judgement(1 if faults else 2 if doubts else 0, "\n".join(lines))


def _require_comparable(baseline: Metrics, candidate: Metrics) -> None:
    """Refuse two results that differ in protocol, in selection rule, or in what made the rule's metric."""
    protocols, unordered = (baseline["protocol"], candidate["protocol"]), candidate.get("unordered", {})
    reordered = [key for key, value in baseline.get("unordered", {}).items() if unordered.get(key) == value]
    if differences := mismatch(*protocols, reordered):
        advice = ACCEPT if mismatch(*protocols, OF_THE_DATA) else f"{ACCEPT}\n{RESCORE}"
        raise UserError(
            f"The baseline and the candidate follow different protocols ({differences}), so they are not "
            f"comparable. {advice}"
        )
    rule, changed = Rule(**baseline["selection"]), Rule(**candidate["selection"])
    if changed != rule:
        raise UserError(
            f"The baseline was selected by the {rule} and the candidate by the {changed}, so they are not "
            f"comparable. {ACCEPT}"
        )
    theirs, ours = (result.get("made_by", {}).get("metric") for result in (baseline, candidate))
    if theirs != ours:
        inputs = "labels" if rule.metric == PROBE else "code or the labels"
        cause = f"The {inputs} have changed" if theirs else f"The baseline does not record the {inputs} that it had"
        raise UserError(f"{cause}, so the values of {rule.label} are not comparable. {ACCEPT}\n{RESCORE}")


def _recorded_margins(baseline: Metrics, candidate: Metrics, key: str) -> Means:
    """Return the margin of `key` from both results' group means, if those are of the same images in the same order."""
    theirs, ours = (result.get("group_means", {}).get(key, ()) for result in (baseline, candidate))
    if mismatch(baseline["protocol"], candidate["protocol"], ["test_images"]) or not len(theirs) == len(ours) > 1:
        return {}
    return {key: margin(np.subtract(ours, theirs))}


def _tolerance(baseline: Metrics, candidate: Metrics, key: str, margins: Means) -> tuple[float, str]:
    """Return the tolerance for `key`, and a phrase that says where it came from."""

    def from_seeds(whose: str, result: Metrics) -> tuple[float, str]:
        noise = result["seed_noise"]
        source = f"from the {whose}'s seed noise (standard deviation {noise['std']:.3g}, {noise['seeds']} seeds)"
        return _seed_tolerance(result, key), source

    if _seed_tolerance(baseline, key):
        return from_seeds("baseline", baseline)
    default = _default_tolerance(baseline, candidate, key, margins)
    # A candidate's own seed noise can narrow the tolerance, and never widen it.
    return min(default, from_seeds("candidate", candidate)) if _seed_tolerance(candidate, key) else default


def _default_tolerance(baseline: Metrics, candidate: Metrics, key: str, margins: Means) -> tuple[float, str]:
    """Return the tolerance for `key` where no seeds were measured, and a phrase that says where it came from."""
    if key in TOLERANCES:
        density = key != "kl" and baseline["protocol"].get("measure") == "density"  # whose zero is arbitrary
        whole = "a nat for each pixel value" if density else "the baseline's metric"
        return _default_share(baseline, key), f"a default share, {TOLERANCES[key]:.1%}, of {whole}"
    if key in margins:
        rounding = ROUNDING * abs(baseline["validation"][key])
        return max(margins[key], rounding), "from the paired error over images, as no seeds were measured"
    if (error := _stderr(baseline, key)) is None:
        raise UserError(f"The baseline has no error for {key}, so nothing sets a tolerance. Give --tolerance.")
    quantile = float(stdtrit(math.inf, (1 + CONFIDENCE) / 2))
    return quantile * math.sqrt(2) * error, "from the baseline's standard error, as the images cannot be paired"


def _default_share(result: Metrics, key: str) -> float:
    value = result["validation"][key]
    return TOLERANCES[key] * (magnitude(value, result["protocol"]) if key in IN_NATS else abs(value))


def _seed_tolerance(result: Metrics, key: str) -> float:
    """Return Student's one-sided bound on the difference of two seeds' runs, or 0 if no seeds were measured."""
    noise = result.get("seed_noise")
    if not noise or noise["metric"] != key or noise["seeds"] < 2:
        return 0.0
    return float(stdtrit(noise["seeds"] - 1, CONFIDENCE)) * math.sqrt(2) * noise["std"]


def _stderr(result: Metrics, key: str) -> float | None:
    return result["validation"].get(f"{key}_stderr")


def _table(
    rule: Rule, rows: dict[str, Description], old: Means, new: Means, limits: Means, margins: Means
) -> list[str]:
    heads = ["Baseline", "Candidate", "Change", *(["95% interval"] if margins else []), "Limit"]
    title = "Validation, nats per image" if rule.metric in IN_NATS else "Validation, per image"
    lines = [f"| {title} | {' | '.join(heads)} |", "|---|" + "--:|" * len(heads)]
    for key, description in rows.items():
        style, change = description.format or STYLE, new[key] - old[key]
        cells = [description.label, f"{old[key]:{style}}", f"{new[key]:{style}}", f"{change:+{style}}"]
        if margins:
            ends = (change - margins[key], change + margins[key]) if key in margins else ()
            cells.append(" to ".join(f"{end:+{style}}" for end in ends))
        lines.append(f"| {' | '.join(cells)} | {format(limits[key], style) if key in limits else ''} |")
    return lines
