"""Draw charts, each small enough to read on a phone."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE, ORANGE, GREY = "#2563a8", "#d9730d", "#8a8f98"
CLASS_COLOURS = [mpl.colors.to_hex(c) for start in (0, 1) for c in mpl.colormaps["tab20"](range(start, 20, 2))]
STYLE: Any = {
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # a class may have a $ in its name
    "axes.formatter.useoffset": False,
}
TERM_NAMES = {"neg_elbo": "negative ELBO", "reconstruction": "reconstruction", "kl": "KL"}


@contextmanager
def chart(path: Path, x: str, y: str, height: float = 3.2) -> Iterator[Axes]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page repeats class names in the reader's own fonts
        figure = Figure((4.6, height), dpi=150, layout="constrained")
        axes = figure.subplots()
        axes.set(xlabel=x, ylabel=y)
        yield axes
        figure.savefig(path, metadata={"Software": None})


def curve(
    path: Path,
    curves: Sequence[dict[str, Any]],
    term: str,
    kept: int | None = None,
    splits: Sequence[str] = ("train", "validation"),
    label: str = "",
) -> None:
    """Plot a term of the ELBO, or a metric that has this `label`, over the epochs."""
    epochs = [epoch["epoch"] for epoch in curves]
    with chart(path, "epoch", f"{TERM_NAMES[term]}, nats" if term in TERM_NAMES else label or term) as axes:
        lines = np.array([[epoch[f"{split}_{term}"] for epoch in curves] for split in splits])
        for values, split in zip(lines, splits, strict=True):
            label, colour = ("training", GREY) if split == "train" else (split, BLUE)
            axes.plot(epochs, values, ".-" if len(epochs) < 30 else "-", label=label, color=colour)
        if len(epochs) >= 10 and term != "kl":  # the first epochs would flatten all the rest
            later = lines[:, len(epochs) // 10 :]
            margin = 0.1 * np.ptp(later) + 1e-6
            axes.set_ylim(lines.min() - margin, later.max() + margin)
        if kept:
            axes.axvline(kept, color=ORANGE, linestyle=":", label="weights kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()


def kl_weight(path: Path, epochs: int, weights: Sequence[float]) -> None:
    with chart(path, "epoch", "weight on the KL term") as axes:
        axes.plot(np.linspace(0, epochs, len(weights)), weights, color=BLUE)
        axes.set_ylim(bottom=0)


def unit_kl(path: Path, kl: np.ndarray, signal: np.ndarray, threshold: float) -> None:
    """Plot each unit's KL and `signal`, the variance of its posterior mean, which is over `threshold` if active."""
    order, active = np.argsort(-kl, kind="stable"), signal > threshold
    with chart(path, "latent units, by their KL", "bars: KL, nats") as axes:
        for chosen, label, colour in ((active[order], "active", BLUE), (~active[order], "inactive", ORANGE)):
            if chosen.any() and len(kl) <= 128:
                axes.bar(np.flatnonzero(chosen) + 1, kl[order][chosen], color=colour, label=f"{chosen.sum()} {label}")
            elif chosen.any():
                axes.stairs(kl[order] * chosen, fill=True, color=colour, label=f"{chosen.sum():,} {label}")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set_ylim(0, 1.05 * kl.max() + 1e-3)
        axes.figure.legend(loc="outside upper center", ncols=2)
        right, shown = axes.twinx(), signal[order].clip(threshold / 100)
        right.semilogy(np.arange(len(kl)) + 1, shown, "o", color="black", markersize=4 if len(kl) <= 128 else 1)
        right.axhline(threshold, color="black", linestyle="--", linewidth=1)
        right.set(ylabel="dots: variance of the mean", ylim=(min(shown.min(), threshold) / 3, max(shown.max(), 1) * 2))
        right.minorticks_off()
        right.yaxis.set_major_formatter("{x:g}")
        right.spines["right"].set_visible(True)


def colours_of(labels: np.ndarray, classes: Sequence[str]) -> list[str]:
    return [CLASS_COLOURS[label % len(CLASS_COLOURS)] if classes else BLUE for label in labels]


def scatter(path: Path, points: np.ndarray, labels: np.ndarray, classes: Sequence[str], axis: str) -> None:
    with chart(path, f"{axis} 1", f"{axis} 2", height=5 if classes else 4.4) as axes:
        size = 7 if len(points) > 300 else 25
        axes.scatter(points[:, 0], points[:, 1], c=colours_of(labels, classes), s=size, linewidths=0, alpha=0.8)
        axes.set_aspect("equal", "datalim")
        if 0 < len(classes) <= len(CLASS_COLOURS):
            marks = [axes.scatter([], [], color=colour) for colour in CLASS_COLOURS[: len(classes)]]
            names = [name[:12] for name in classes]
            columns = min(5, 40 // (max(map(len, names)) + 3))
            axes.figure.legend(
                marks, names, loc="outside lower center", ncols=columns, handletextpad=0, columnspacing=0.6, fontsize=10
            )
