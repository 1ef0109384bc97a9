"""Read the `baselines` of metrics.json: how the model stands against each. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentry.config.schema import PROBE

KINDS = {
    "png": ("PNG", "bits_per_dim"),
    "webp": ("lossless WebP", "bits_per_dim"),
    "pca": ("{components:,}-component PCA", "psnr"),
    "independent_pixels": ("independent pixels", "neg_elbo"),
    "pca_probe": ("a linear probe on {components:,}-component PCA", PROBE),
}
UNITS = {"bits_per_dim": "bits per dimension", "psnr": "dB", "neg_elbo": "nats", PROBE: "percent correct"}


@dataclass(frozen=True)
class Standing:
    label: str
    metric: str
    baseline: float
    model: float | None  # None if the two do not compare, as a density and a codec do not
    stderr: float | None  # of their difference
    images: int

    @property
    def unit(self) -> str:
        return UNITS[self.metric]

    @property
    def is_cost(self) -> bool:
        """Whether it is in nats or bits, of which the KL is a part."""
        return self.metric in ("bits_per_dim", "neg_elbo")

    @property
    def lead(self) -> float | None:
        """By how much the model is the better."""
        return None if self.model is None else (self.model - self.baseline) * (-1 if self.is_cost else 1)

    @property
    def loses(self) -> bool:
        return self.lead is not None and self.lead < 0

    @property
    def outcome(self) -> str:
        if self.lead is None:
            return "not comparable"
        noise = "" if self.stderr is None else f" ± {self.stderr:,.2f}"
        return f"{'worse' if self.loses else 'better'} by {abs(self.lead):,.2f}{noise}"


def standings(metrics: Mapping[str, Any], split: str = "validation") -> list[Standing]:
    found, prefix = [], "test_" if split == "test" else ""
    for name, (label, metric) in KINDS.items():
        if prefix + metric in (values := metrics.get("baselines", {}).get(name, {})):
            own = [values.get(prefix + key) for key in (metric, f"model_{metric}", "difference_stderr")]
            baseline, model, error = (value and 100 * value for value in own) if metric == PROBE else own
            found.append(Standing(label.format(**values), metric, baseline, model, error, values[f"{prefix}images"]))
    return found
