"""Read the `baselines` of metrics.json: how the model stands against each. It needs no torch."""

import math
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
# The metrics of reconstructions, in the order in which they are shown.
LABELS = {"lpips": "LPIPS", "kid": "KID", "frechet_dinov2": "Fréchet", "psnr": "PSNR", "ssim": "SSIM"}


def decimals(metric: str, value: float) -> int:
    """Enough for three digits."""
    return 2 if metric in UNITS or not value else min(max(2 - math.floor(math.log10(abs(value))), 1), 6)


@dataclass(frozen=True)
class Standing:
    label: str
    metric: str
    baseline: float
    model: float | None  # None if the two do not compare, as a density and a codec do not
    stderr: float | None  # of their difference
    images: int
    higher_is_better: bool = False
    pretrained: bool = False  # such a one can be far larger, so losing to it is no fault

    @property
    def unit(self) -> str:
        return UNITS.get(self.metric) or LABELS.get(self.metric, self.metric)

    def show(self, value: float | None) -> str:
        return "" if value is None else f"{value:,.{decimals(self.metric, self.baseline)}f}"

    @property
    def is_cost(self) -> bool:
        """Whether it is in nats or bits, of which the KL is a part."""
        return self.metric in ("bits_per_dim", "neg_elbo")

    @property
    def lead(self) -> float | None:
        """By how much the model is the better."""
        return None if self.model is None else (self.model - self.baseline) * (1 if self.higher_is_better else -1)

    @property
    def loses(self) -> bool:
        return self.lead is not None and self.lead < 0

    @property
    def outcome(self) -> str:
        if self.lead is None:
            return "not comparable"
        noise = "" if self.stderr is None else f" ± {self.show(self.stderr)}"
        return f"{'worse' if self.loses else 'better'} by {self.show(abs(self.lead))}{noise}"


def reference_label(name: str, values: Mapping[str, Any]) -> str:
    return name if name != "pca" else "patch PCA" if values["patches"] > 1 else "PCA"


def standings(metrics: Mapping[str, Any], split: str = "validation") -> list[Standing]:
    found, prefix, references = [], "test_" if split == "test" else "", metrics.get("references", [])
    higher = {name: facts["higher_is_better"] for name, facts in metrics.get("extra_metrics", {}).items()}
    for name in dict.fromkeys([*KINDS, *references]):
        if not (values := metrics.get("baselines", {}).get(name)):
            continue
        if name in references:  # by the metric that selects the model, or else by the one that is nearest to the eye
            preferred = (metrics["selection"]["metric"], "lpips", "psnr")
            metric = next(key for key in preferred if key in values and f"test_{key}" in values)
            label, error = reference_label(name, values), f"{metric}_difference_stderr"
        else:
            label, metric, error = KINDS[name][0].format(**values), KINDS[name][1], "difference_stderr"
        if prefix + metric in values:
            own = [values.get(prefix + key) for key in (metric, f"model_{metric}", error)]
            baseline, model, noise = (value and 100 * value for value in own) if metric == PROBE else own
            count, rises = values[f"{prefix}images"], higher.get(metric, metric in ("psnr", PROBE))
            found.append(Standing(label, metric, baseline, model, noise, count, rises, name not in KINDS))
    return found
