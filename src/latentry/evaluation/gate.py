"""Judge one metrics.json against another, on validation metrics."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scipy.special import stdtrit

from latentry import fileio
from latentry.config.schema import PROBE
from latentry.errors import UserError
from latentry.evaluation.protocol import OF_THE_DATA, magnitude, mismatch
from latentry.evaluation.selection import IN_NATS, Rule
from latentry.evaluation.verdict import is_collapsed

# Shares of the baseline's metric, from the variation over seeds that `make seeds` measures (docs/gate.md).
TOLERANCES = {"neg_elbo": 0.015, "reconstruction": 0.02, "kl": 0.06}
RESEEDED_PASSES = 0.95  # how often a change of seed alone stays within a tolerance that is set from seed noise
ROWS = {"neg_elbo": "Negative ELBO", "reconstruction": "Reconstruction", "kl": "KL", "active_units": "Active units"}
Means = dict[str, float]


@dataclass(frozen=True)
class Judgement:
    status: int  # 0: it holds. 1: it regressed. 2: too few images to tell
    markdown: str


def read_metrics(path: Path) -> dict[str, Any]:
    metrics = fileio.read_json(path)
    try:
        rule = Rule(**metrics.setdefault("selection", {}))
        values = [metrics["validation"][key] for key in (*ROWS, rule.metric)]
        usable = all(type(value) in (int, float) for value in values) and "pixels" in metrics["protocol"].keys()  # noqa: SIM118
        usable = usable and (rule.kl_budget is None or rule.kl_budget > 0) and magnitude(1, metrics["protocol"]) > 0
        usable = usable and 0 <= (_noise_tolerance(metrics, rule.metric) or 0) < math.inf
    except (KeyError, TypeError, AttributeError):
        usable = False
    if not usable:
        raise UserError(f"{path} is not a metrics.json: it needs a protocol, and validation {', '.join(ROWS)}.")
    return metrics


def flaws(result: dict[str, Any], tolerance: float | None = None) -> list[str]:
    """What fails a result whatever the baseline is."""
    held = result["validation"]
    if broken := [key for key, value in held.items() if isinstance(value, float) and not math.isfinite(value)]:
        return [f"{', '.join(broken)} is not finite"]
    found = []
    if is_collapsed(held):
        found.append(f"the posterior collapsed (KL {held['kl']:.2f}, {held['active_units']} active units)")
    if abs(held["neg_elbo"] - held["reconstruction"] - held["kl"]) > _slack(result, "neg_elbo", tolerance) + 1e-6:
        found.append("the negative ELBO is not reconstruction + KL")
    return found


def _slack(result: dict[str, Any], key: str, tolerance: float | None) -> float:
    value = result["validation"][key]
    size = magnitude(value, result["protocol"]) if key in IN_NATS else abs(value)
    return TOLERANCES.get(key, TOLERANCES["neg_elbo"]) * size if tolerance is None else tolerance


def _noise_tolerance(result: dict[str, Any], key: str) -> float | None:
    """Student's bound on the difference of two runs, which widens where few seeds make their deviation rough."""
    noise = result.get("seed_noise")
    if not noise or noise["metric"] != key or noise["seeds"] < 2:
        return None
    return float(stdtrit(noise["seeds"] - 1, RESEEDED_PASSES)) * math.sqrt(2) * noise["std"] or None


def _tolerance(baseline: dict[str, Any], candidate: dict[str, Any], key: str, given: float | None) -> tuple[float, str]:
    """And where it is from. A candidate's own seed noise can narrow it, and never widen it."""
    slack = _slack(baseline, key, given)
    if given is not None:
        return slack, "given by --tolerance"
    for whose, result in (("baseline", baseline), ("candidate", candidate)):
        if (measured := _noise_tolerance(result, key)) and (result is baseline or measured < slack):
            noise = result["seed_noise"]
            return (
                measured,
                f"from the {whose}'s seed noise (standard deviation {noise['std']:.3g}, {noise['seeds']} seeds)",
            )
    return slack, "a default share of the baseline's metric"


def _style(key: str) -> str:
    return ".0f" if key == "active_units" else ".2f" if key in (*IN_NATS, "kl") else ".4g"


def judge(
    baseline: dict[str, Any],
    candidate: dict[str, Any],
    tolerance: float | None = None,
    margins: Means | None = None,
    note: str = "",
) -> Judgement:
    """By the baseline's rule, so that a candidate cannot choose its own. `tolerance` is in its metric's units.

    `margins` are half the widths of the changes' intervals, where both were scored image by image.
    """
    if differences := mismatch(baseline["protocol"], candidate["protocol"]):
        raise UserError(
            f"The baseline and the candidate follow different protocols ({differences}), so they are not "
            "comparable. If the change is meant, run `latentry gate --accept`."
            + "\nTo score both models on today's images instead, give --baseline NAME@champion or a model's folder."
            * (not mismatch(baseline["protocol"], candidate["protocol"], OF_THE_DATA))
        )
    old, new, rule = baseline["validation"], candidate["validation"], Rule(**baseline["selection"])
    if (changed := Rule(**candidate["selection"])) != rule:
        raise UserError(
            f"The baseline was selected by the {rule} and the candidate by the {changed}, so they are not "
            "comparable. If the change is meant, run `latentry gate --accept`."
        )
    labels = {result.get("probe", {}).get("validation_labels") for result in (baseline, candidate)}
    if rule.metric == PROBE and len(labels) > 1:
        raise UserError(
            "The validation images' labels have changed, so the probes are not comparable. If the change is meant, "
            "run `latentry gate --accept`. To score both models on today's labels, give --baseline NAME@champion."
        )
    rows = ROWS if rule.metric in ROWS else {rule.metric: rule.label} | ROWS
    if not all(math.isfinite(old[key]) for key in rows):
        raise UserError("The baseline holds a metric that is not finite. Replace it: `latentry gate --accept`.")
    faults, doubts, limits, notes = flaws(candidate, tolerance), list[str](), {}, [f"Rule: {rule}."]
    if rule.allows(old):
        judged = [rule.metric]
    else:  # over its budget, the baseline is beaten by less KL, whatever that costs
        less = new["kl"] < old["kl"] - _slack(baseline, "kl", tolerance)
        judged = [] if rule.allows(new) or less else [rule.metric, "kl"]
    for key in judged:
        sign, style, margin = rule.sign if key == rule.metric else 1, _style(key), (margins or {}).get(key, 0)
        slack, source = _tolerance(baseline, candidate, key, tolerance)
        limits[key], worse = old[key] + sign * slack, sign * (new[key] - old[key])
        notes.append(f"Tolerance: {slack:{style}}, {source}.")
        if worse > slack:
            by = f"{worse:{style}}" + (" nats" if key in (*IN_NATS, "kl") else "")
            text = f"{rows[key]} {'rose' if sign > 0 else 'fell'} by {by}, where {slack:{style}} is allowed"
            (faults if worse > margin else doubts).append(text)
        elif worse + margin > slack:
            notes.append("The interval reaches past the limit: more validation images would settle it.")
    if rule.kl_budget is not None and rule.allows(old):
        limits["kl"] = rule.kl_budget
        if not rule.allows(new):
            faults.append(f"KL {new['kl']:.2f} is over the budget of {rule.kl_budget:g}")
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


def _table(rule: Rule, rows: dict[str, str], old: Means, new: Means, limits: Means, margins: Means | None) -> list[str]:
    heads = ["Baseline", "Candidate", "Change", *["95% interval"] * bool(margins), "Limit"]
    lines = [f"| Validation, {'nats ' * (rule.metric in IN_NATS)}per image | {' | '.join(heads)} |"]
    lines.append("|---|" + "--:|" * len(heads))
    for key, label in rows.items():
        style, change = _style(key), new[key] - old[key]
        cells = [label, f"{old[key]:{style}}", f"{new[key]:{style}}", f"{change:+{style}}"]
        if margins:
            ends = (change - margins[key], change + margins[key]) if key in margins else ()
            cells.append(" to ".join(f"{end:+{style}}" for end in ends))
        lines.append(f"| {' | '.join(cells)} | {format(limits[key], style) if key in limits else ''} |")
    return lines
