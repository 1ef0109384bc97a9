"""Read the `baselines` of metrics.json: how the model compares with each. It needs no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentry.metrics.description import Description, descriptions

FLOOR = "real_images"
BASELINE_LABELS = {
    "png": "PNG",
    "webp": "lossless WebP",
    "pca": "{components:,}-component PCA",
    "independent_pixels": "independent pixels",
    "pca_probe": "{components:,}-component PCA",
    "pca_gaussian": "a Gaussian fitted to {components:,}-component PCA",
    "nearest_patches": "nearest neighbours on the same features",
    FLOOR: "real images",
}
PREFIXES = {"validation": "", "test": "test_"}  # of a baseline's keys
TIE_ERRORS = 2  # a difference within this many standard errors is a tie


@dataclass(frozen=True)
class Comparison:
    """The model beside one baseline, by one metric, on the same images."""

    name: str
    label: str
    metric: str
    description: Description
    baseline: float
    model: float | None  # None if the two do not compare, as a density and a codec do not
    stderr: float | None  # of their difference
    images: int
    components: int
    is_rival: bool  # it is no fault to lose to real images, or to a pretrained model that can be far larger

    def show(self, value: float | None) -> str:
        return "" if value is None else self.description.show(value, like=max(self.baseline, self.model or 0, key=abs))

    @property
    def is_cost(self) -> bool:
        """Tell whether the metric is in nats or bits, of which the KL is a part."""
        return self.description.judges == "likelihood"

    @property
    def lead(self) -> float:
        """Return by how much the model is the better, or 0 if the two do not compare."""
        if self.model is None:
            return 0
        return self.model - self.baseline if self.description.higher_is_better else self.baseline - self.model

    @property
    def wins(self) -> bool:
        return self.lead > TIE_ERRORS * (self.stderr or 0)

    @property
    def loses(self) -> bool:
        return -self.lead > TIE_ERRORS * (self.stderr or 0)

    @property
    def values(self) -> str:
        """Return the metric with both values, as in "PSNR 24.10 dB against 21.70"."""
        model = f"{self.show(self.model)} {self.description.unit}".strip()
        return f"{self.description.in_sentence} {model} against {self.show(self.baseline)}"

    @property
    def outcome(self) -> str:
        """Say what the model is, as in "better by 2.40 ± 0.10"."""
        if self.model is None:
            return "not comparable"
        difference = self.show(abs(self.lead)) + ("" if self.stderr is None else f" ± {self.show(self.stderr)}")
        if not (self.wins or self.loses):
            return f"level: they differ by {difference}"
        return f"{'better' if self.wins else 'worse'} by {difference}"


def reference_label(name: str, values: Mapping[str, Any]) -> str:
    if name != "pca":
        return name
    return "patch PCA" if values["patches"] > 1 else "PCA"


def comparisons(metrics: Mapping[str, Any], split: str = "validation") -> list[Comparison]:
    """Compare the model with each baseline by its metrics, and with each reference by the one that matters most."""
    found, prefix, described = [], PREFIXES[split], descriptions(metrics)
    for name, values in metrics.get("baselines", {}).items():
        scored = [key for key in described if prefix + key in values]
        if is_reference := name in metrics.get("references", ()):
            preferred = (metrics["selection"]["metric"], "lpips", "psnr")
            keys = [next(key for key in preferred if key in values and f"test_{key}" in values)]
            label = reference_label(name, values)
        else:
            keys = [key for key in scored if f"{prefix}model_{key}" in values] or scored
            label = BASELINE_LABELS[name].format(**values) if name in BASELINE_LABELS else name
        for key in keys:
            found.append(
                Comparison(
                    name,
                    label,
                    key,
                    described[key],
                    baseline=values[prefix + key],
                    model=values.get(f"{prefix}model_{key}"),
                    stderr=values.get(f"{prefix}{key}_difference_stderr", values.get(f"{prefix}difference_stderr")),
                    images=values.get(f"{prefix}{key}_images", values[f"{prefix}images"]),
                    components=values.get("components", 0),
                    is_rival=name == "pca" if is_reference else name != FLOOR,
                )
            )
    return found
