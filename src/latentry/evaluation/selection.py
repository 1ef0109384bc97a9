"""The one rule by which trials, checkpoints, promotion and the gate rank models. It reads validation metrics only."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from latentry.config.schema import Selection

OVER_BUDGET = 1e9


@dataclass(frozen=True)
class Rule:
    """The least negative ELBO at weight 1 or, given a budget in nats per image, the least distortion within it."""

    kl_budget: float | None = None

    @classmethod
    def of(cls, selection: Selection, shape: Sequence[int]) -> "Rule":
        if selection.kl_budget is not None and selection.budget_per == "pixel":
            return cls(selection.kl_budget * shape[1] * shape[2])
        return cls(selection.kl_budget)

    @property
    def metric(self) -> str:
        return "neg_elbo" if self.kl_budget is None else "reconstruction"

    def allows(self, metrics: Mapping[str, float]) -> bool:
        return self.kl_budget is None or metrics["kl"] <= self.kl_budget

    def score(self, metrics: Mapping[str, float]) -> float:
        """Lower is better. Models over the budget come after all within it, by KL and then distortion."""
        if not math.isfinite(metrics[self.metric] + metrics["kl"]):
            return math.inf
        return metrics[self.metric] + (0 if self.allows(metrics) else OVER_BUDGET * (1 + round(metrics["kl"], 2)))

    def show(self, metrics: Mapping[str, float]) -> str:
        if self.kl_budget is None:
            return f"negative ELBO {metrics['neg_elbo']:.2f}"
        over = "" if self.allows(metrics) else ", over the budget"
        return f"reconstruction {metrics['reconstruction']:.2f} at KL {metrics['kl']:.2f}{over}"

    def __str__(self) -> str:
        if self.kl_budget is None:
            return "least validation negative ELBO"
        return f"least validation distortion within a KL of {self.kl_budget:g} nats"


class LossRule(Rule):
    """For denoisers, which have no ELBO: the least validation loss."""

    def score(self, metrics: Mapping[str, float]) -> float:
        return metrics["loss"]

    def show(self, metrics: Mapping[str, float]) -> str:
        return f"validation loss {metrics['loss']:.4f}"
