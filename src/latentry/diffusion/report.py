"""Write the page of a latent diffusion model."""

from pathlib import Path
from typing import Any

from torch import Tensor

from latentry.reporting import charts
from latentry.reporting.comparison import SAMPLE_SETS, copying_sentence
from latentry.reporting.grids import image_grid
from latentry.reporting.page import write_page


def write_diffusion_report(
    folder: Path,
    title: str,
    metrics: dict[str, Any],
    grids: dict[str, Tensor],
    curves: list[dict[str, Any]],
    classes: list[str],
) -> None:
    """Write the grids, the curve and the page. `classes` name the columns of the grid "classes"."""
    for name, images in grids.items():
        image_grid(images, len(classes) if name == "classes" else 8).save(folder / f"{name}.png")
    charts.curve(folder / "curve-loss.png", curves, "loss")
    words = {"sets": SAMPLE_SETS, "copying": copying_sentence(metrics)}
    write_page(folder / "index.html", "diffusion.html", folder, title=title, metrics=metrics, classes=classes, **words)
