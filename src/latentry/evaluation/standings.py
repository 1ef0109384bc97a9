"""Read the `baselines` of metrics.json: how the model stands against each. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

KINDS = {
    "png": ("PNG", "bits_per_dim"),
    "webp": ("lossless WebP", "bits_per_dim"),
    "pca": ("{components:,}-component PCA", "psnr"),
    "independent_pixels": ("independent pixels", "neg_elbo"),
}
UNITS = {"bits_per_dim": "bits per dimension", "psnr": "dB", "neg_elbo": "nats"}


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
    def lead(self) -> float | None:
        """By how much the model is the better."""
        return None if self.model is None else (self.model - self.baseline) * (1 if self.metric == "psnr" else -1)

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
        if values := metrics.get("baselines", {}).get(name):
            own = (values.get(prefix + key) for key in (metric, f"model_{metric}", "difference_stderr", "images"))
            found.append(Standing(label.format(**values), metric, *own))
    return found
