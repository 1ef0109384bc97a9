"""The one rule by which trials, checkpoints, promotion and the gate rank models. It reads validation metrics only."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from latentry.config.components import rule_metric
from latentry.config.schema import Params

OVER_BUDGET = 1e9
COPYING_RATIO = 0.7
IN_NATS = {"neg_elbo": "negative ELBO", "reconstruction": "reconstruction", "nll": "NLL"}


def is_copying(metrics: Mapping[str, float]) -> bool:
    """Tell whether samples lie nearer to training images than held-out images do, and not from blur alone."""
    return all(metrics.get(key, 1) < COPYING_RATIO for key in ("nearest_ratio", "nearest_split_ratio"))


@dataclass(frozen=True)
class Rule:
    """A rule selects the best value of a metric, within a KL budget in nats per image if there is one.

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
        if (chosen := rule_metric(params)) is None:
            return cls(budget)
        options: dict[str, Any] = {name: str(value) for name, value in chosen.values.items()}
        if options.pop("evaluate.nll_samples", None):  # a rule has a K of its own
            options["selection.nll_samples"] = selection.nll_samples
        return cls(budget, chosen.name, chosen.cls.higher_is_better, options)

    @classmethod
    def from_tag(cls, tag: Any) -> "Rule":
        return cls(**tag) if isinstance(tag, dict) else cls(tag)

    @property
    def tag(self) -> Any:
        """Return the rule as the registry keeps it: as its budget alone, where that says everything."""
        return self.kl_budget if self.metric in ("neg_elbo", "reconstruction") else asdict(self)

    @property
    def label(self) -> str:
        return IN_NATS.get(self.metric, self.metric)

    @property
    def sign(self) -> int:
        """Return the factor that turns the metric into a number that is better when lower."""
        return -1 if self.higher_is_better else 1

    def within_budget(self, metrics: Mapping[str, float]) -> bool:
        return self.kl_budget is None or metrics["kl"] <= self.kl_budget

    def allows(self, metrics: Mapping[str, float]) -> bool:
        return self.within_budget(metrics) and not is_copying(metrics)

    def score(self, metrics: Mapping[str, float]) -> float:
        """Rank a model, the lower the better.

        Models that copy their training images come after all that do not. Then come those over the budget, by KL,
        and last one without the metric.
        """
        if not math.isfinite((value := metrics.get(self.metric, math.inf)) + metrics["kl"]):
            return math.inf
        if not self.within_budget(metrics):
            return self.sign * value + OVER_BUDGET * (1 + round(metrics["kl"], 2))
        return self.sign * value + (OVER_BUDGET / 2 if is_copying(metrics) else 0)

    def format(self, value: float) -> str:
        return f"{value:.2f}" if self.metric in IN_NATS else f"{value:.4g}"

    def show(self, metrics: Mapping[str, float]) -> str:
        text = f"{self.label} {self.format(metrics[self.metric])}"
        if self.kl_budget is None:
            return text
        return f"{text} at KL {metrics['kl']:.2f}" + ("" if self.within_budget(metrics) else ", over the budget")

    def __str__(self) -> str:
        name = "distortion" if self.metric == "reconstruction" else self.label
        options = ", ".join(f"{key} {value}" for key, value in self.options.items())
        return (
            f"{'highest' if self.higher_is_better else 'least'} validation {name}"
            + (f" ({options})" if options else "")
            + ("" if self.kl_budget is None else f" within a KL of {self.kl_budget:g} nats")
        )


class LossRule(Rule):
    """The rule for denoisers, which have no ELBO, is the least validation loss."""

    def __init__(self) -> None:
        super().__init__(metric="loss")

    @property
    def tag(self) -> None:
        return None

    def score(self, metrics: Mapping[str, float]) -> float:
        return metrics["loss"]

    def show(self, metrics: Mapping[str, float]) -> str:
        return f"validation loss {metrics['loss']:.4f}"
