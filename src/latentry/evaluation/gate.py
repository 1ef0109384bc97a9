"""Judge one metrics.json against another, on validation metrics."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.errors import UserError
from latentry.evaluation.protocol import magnitude, mismatch
from latentry.evaluation.selection import IN_NATS, Rule
from latentry.evaluation.verdict import is_collapsed

# Shares of the baseline's metric, from the variation over seeds that `make seeds` measures (docs/gate.md).
TOLERANCES = {"neg_elbo": 0.015, "reconstruction": 0.02, "kl": 0.06}
ROWS = {"neg_elbo": "Negative ELBO", "reconstruction": "Reconstruction", "kl": "KL", "active_units": "Active units"}


@dataclass(frozen=True)
class Judgement:
    faults: list[str]
    markdown: str


def read_metrics(path: Path) -> dict[str, Any]:
    metrics = fileio.read_json(path)
    try:
        rule = Rule(**metrics.setdefault("selection", {}))
        values = [metrics["validation"][key] for key in (*ROWS, rule.metric)]
        usable = all(type(value) in (int, float) for value in values) and "pixels" in metrics["protocol"].keys()  # noqa: SIM118
        usable = usable and (rule.kl_budget is None or rule.kl_budget > 0) and magnitude(1, metrics["protocol"]) > 0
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


def _style(key: str) -> str:
    return ".0f" if key == "active_units" else ".2f" if key in (*IN_NATS, "kl") else ".4g"


def judge(baseline: dict[str, Any], candidate: dict[str, Any], tolerance: float | None = None) -> Judgement:
    """By the baseline's rule, so that a candidate cannot choose its own. `tolerance` is in its metric's units."""
    if differences := mismatch(baseline["protocol"], candidate["protocol"]):
        raise UserError(
            f"The baseline and the candidate follow different protocols ({differences}), so they are not "
            "comparable. If the change is meant, run `latentry gate --accept`."
        )
    old, new, rule = baseline["validation"], candidate["validation"], Rule(**baseline["selection"])
    if (changed := Rule(**candidate["selection"])) != rule:
        raise UserError(
            f"The baseline was selected by the {rule} and the candidate by the {changed}, so they are not "
            "comparable. If the change is meant, run `latentry gate --accept`."
        )
    rows = ROWS if rule.metric in ROWS else {rule.metric: rule.label} | ROWS
    if not all(math.isfinite(old[key]) for key in rows):
        raise UserError("The baseline holds a metric that is not finite. Replace it: `latentry gate --accept`.")
    faults, limits, slack = flaws(candidate, tolerance), {}, partial(_slack, baseline, tolerance=tolerance)
    if rule.allows(old):
        judged = [rule.metric]
    else:  # over its budget, the baseline is beaten by less KL, whatever that costs
        judged = [] if rule.allows(new) or new["kl"] < old["kl"] - slack("kl") else [rule.metric, "kl"]
    for key in judged:
        sign = rule.sign if key == rule.metric else 1
        limits[key] = old[key] + sign * slack(key)
        if (worse := sign * (new[key] - old[key])) > slack(key):
            by = f"{worse:{_style(key)}}" + (" nats" if key in (*IN_NATS, "kl") else "")
            moved = "rose" if sign > 0 else "fell"
            faults.append(f"{rows[key]} {moved} by {by}, where {slack(key):{_style(key)}} is allowed")
    if rule.kl_budget is not None and rule.allows(old):
        limits["kl"] = rule.kl_budget
        if not rule.allows(new):
            faults.append(f"KL {new['kl']:.2f} is over the budget of {rule.kl_budget:g}")
    lines = [
        f"### latentry gate: {'regressed' if faults else 'holds'}",
        "",
        f"| Validation, {'nats ' * (rule.metric in IN_NATS)}per image | Baseline | Candidate | Change | Limit |",
        "|---|--:|--:|--:|--:|",
    ]
    for key, label in rows.items():
        style = _style(key)
        limit = f"{limits[key]:{style}}" if key in limits else ""
        lines.append(
            f"| {label} | {old[key]:{style}} | {new[key]:{style}} | {new[key] - old[key]:+{style}} | {limit} |"
        )
    lines += ["", f"Rule: {rule}.", *(f"- **Fails:** {fault}." for fault in faults)]
    return Judgement(faults, "\n".join(lines))
