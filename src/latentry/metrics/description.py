"""Read and show a metric's description. metrics.json records each one, so that its readers need no torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from latentry.config.components import built_ins

JUDGED = ("likelihood", "reconstructions", "samples", "embeddings", "defects")


@dataclass(frozen=True)
class Description:
    """What the terminal, the page, the card and the gate know of one key of a split's metrics."""

    label: str
    unit: str = ""
    higher_is_better: bool | None = None  # None for a diagnostic
    format: str = ""  # a format specification. Without one, a value gets three digits
    judges: str = "likelihood"

    @property
    def heading(self) -> str:
        """Return the label with its unit and direction, as in "PSNR (dB, higher is better)"."""
        notes = [self.unit] if self.unit else []
        if self.higher_is_better is not None:
            notes.append("higher is better" if self.higher_is_better else "lower is better")
        return f"{self.label} ({', '.join(notes)})" if notes else self.label

    @property
    def label_with_unit(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit else self.label

    @property
    def in_sentence(self) -> str:
        """Return the label without its first capital, unless it starts with an abbreviation."""
        return self.label[:1].lower() + self.label[1:] if self.label[1:2].islower() else self.label

    def style(self, value: float) -> str:
        """Return the format specification for `value`, which its error and its changes should share."""
        if self.format:
            return self.format
        if not (value and math.isfinite(value)):
            return ",.2f"
        return f",.{min(max(2 - math.floor(math.log10(abs(value))), 1), 6)}f"

    def show(self, value: float, error: float | None = None, like: float | None = None) -> str:
        """Format a value and any standard error, with as many decimals as the value `like` would get.

        Without `like`, there are no more than give the error two digits.
        """
        style = self.style(max(abs(value), 10 * (error or 0)) if like is None else like)
        shown = format(value, style)
        if shown.startswith("-") and not shown.strip("-0.%"):
            shown = shown[1:]
        return shown if error is None else f"{shown} ± {error:{style}}"

    def show_key(self, values: Mapping[str, Any], key: str) -> str:
        """Format `values[key]` with its standard error, or give nothing if it is missing."""
        return self.show(values[key], values.get(f"{key}_stderr")) if key in values else ""


# What every model has, and what its components add. All other keys are described by the class of their metric.
OF_THE_MODEL = {
    "neg_elbo": Description("Negative ELBO", "nats", False, ",.2f"),
    "reconstruction": Description("Reconstruction", "nats", False, ",.2f", "reconstructions"),
    "kl": Description("KL", "nats", None, ",.2f"),
    "bits_per_dim": Description("Bits per dimension", "", False, ",.3f"),
    "active_units": Description("Active units", "", None, ",.0f"),
    "codebook_use": Description("Codes used", "", None, ".0%"),
    "codebook_perplexity": Description("Perplexity of the codes", "", None, ",.1f"),
}


def descriptions(metrics: Mapping[str, Any]) -> dict[str, Description]:
    """Return the description of each key that a split of this metrics.json can have."""
    if "descriptions" in metrics:
        return OF_THE_MODEL | {key: Description(**fields) for key, fields in metrics["descriptions"].items()}
    # Releases up to 0.3.0 recorded only the directions of the metrics that were asked for.
    found = {key: one for name, cls in built_ins("metric").items() for key, one in cls.descriptions(name).items()}
    for name, facts in metrics.get("extra_metrics", {}).items():
        found.setdefault(name, Description(name, "", facts["higher_is_better"], "", "reconstructions"))
    return OF_THE_MODEL | found


def describe(metrics: Mapping[str, Any], key: str) -> Description:
    """Return the description of `key` in this metrics.json. A key without one is labelled by its name."""
    return OF_THE_MODEL.get(key) or descriptions(metrics).get(key, Description(key))
