"""The one rule by which trials, checkpoints, promotion and the gate rank models. It reads validation metrics only."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from latentry.config.components import rule_metric
from latentry.config.schema import PROBE, Params

OVER_BUDGET = 1e9
IN_NATS = {"neg_elbo": "negative ELBO", "reconstruction": "reconstruction", "nll": "NLL"}


@dataclass(frozen=True)
class Rule:
    """The best value of a metric, within a KL budget in nats per image if there is one.

    The metric is the negative ELBO at weight 1 unless another is named or, given a budget, the reconstruction term.
    """

    kl_budget: float | None = None
    metric: str = ""  # its key in metrics.json
    higher_is_better: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # values of the metric compare only if these are equal

    def __post_init__(self) -> None:
        object.__setattr__(self, "metric", self.metric or ("neg_elbo" if self.kl_budget is None else "reconstruction"))

    @classmethod
    def of(cls, params: Params, shape: Sequence[int]) -> "Rule":
        selection, budget = params.selection, params.selection.kl_budget
        if budget is not None and selection.budget_per == "pixel":
            budget *= shape[1] * shape[2]
        if chosen := rule_metric(params):
            options = {name: str(value) for name, value in chosen.values.items()}
            return cls(budget, chosen.name, chosen.cls.higher_is_better, options)
        if selection.rule == "nll":
            return cls(budget, "nll", options={"selection.nll_samples": selection.nll_samples})
        return cls(budget, PROBE, True) if selection.rule == PROBE else cls(budget)

    @classmethod
    def from_tag(cls, tag: Any) -> "Rule":
        return cls(**tag) if isinstance(tag, dict) else cls(tag)

    @property
    def tag(self) -> Any:
        """How the registry keeps it: as its budget alone, where that says everything."""
        return self.kl_budget if self.metric in ("neg_elbo", "reconstruction") else asdict(self)

    @property
    def lasting(self) -> bool:
        """Whether a score still holds for the same weights and protocol. A user's code or the labels can change."""
        return ":" not in self.metric and self.metric != PROBE

    @property
    def label(self) -> str:
        return IN_NATS.get(self.metric, self.metric)

    @property
    def of_reconstructions(self) -> bool:
        """Whether it judges reconstructions, and not the likelihood or the latents."""
        return self.metric not in ("neg_elbo", "nll", PROBE)

    @property
    def sign(self) -> int:
        """What turns the metric into a number that is better when lower."""
        return -1 if self.higher_is_better else 1

    def allows(self, metrics: Mapping[str, float]) -> bool:
        return self.kl_budget is None or metrics["kl"] <= self.kl_budget

    def score(self, metrics: Mapping[str, float]) -> float:
        """Lower is better. Models over the budget come after all within it, by KL. One without the metric is last."""
        if not math.isfinite((value := metrics.get(self.metric, math.inf)) + metrics["kl"]):
            return math.inf
        return self.sign * value + (0 if self.allows(metrics) else OVER_BUDGET * (1 + round(metrics["kl"], 2)))

    def format(self, value: float) -> str:
        return f"{value:.2f}" if self.metric in IN_NATS else f"{value:.4g}"

    def show(self, metrics: Mapping[str, float]) -> str:
        text = f"{self.label} {self.format(metrics[self.metric])}"
        if self.kl_budget is None:
            return text
        return f"{text} at KL {metrics['kl']:.2f}" + ("" if self.allows(metrics) else ", over the budget")

    def __str__(self) -> str:
        name = "distortion" if self.metric == "reconstruction" else self.label
        options = ", ".join(f"{key} {value}" for key, value in self.options.items())
        return (
            f"{'highest' if self.higher_is_better else 'least'} validation {name}"
            + (f" ({options})" if options else "")
            + ("" if self.kl_budget is None else f" within a KL of {self.kl_budget:g} nats")
        )


class LossRule(Rule):
    """For denoisers, which have no ELBO: the least validation loss."""

    def __init__(self) -> None:
        super().__init__(metric="loss")

    @property
    def tag(self) -> None:
        return None

    def score(self, metrics: Mapping[str, float]) -> float:
        return metrics["loss"]

    def show(self, metrics: Mapping[str, float]) -> str:
        return f"validation loss {metrics['loss']:.4f}"
