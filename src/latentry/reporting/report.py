"""Make every figure of a VAE's report, and put them on one page."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from latentry.config.schema import Objective
from latentry.data.split import evenly_spaced
from latentry.evaluation.protocol import describe
from latentry.evaluation.selection import IN_NATS, Rule
from latentry.metrics.elbo import ACTIVE_VARIANCE
from latentry.models import interpolation
from latentry.models.schedules import kl_weight
from latentry.models.vae import VAE
from latentry.record import Record, show
from latentry.reporting import charts, explorer, search_plots
from latentry.reporting.gallery import TEMPERATURES, Gallery, centres
from latentry.reporting.grids import image_grid
from latentry.reporting.page import write_page
from latentry.reporting.tsne import tsne

SCATTER_POINTS, SCATTER_VALUES = 1000, 1_000_000
TRIAL_ROWS = 200
CROP_TILE = 256


@dataclass(frozen=True)
class ReportInputs:
    """All that a report shows. `images` are the validation split's."""

    title: str
    metrics: dict[str, Any]
    vae: VAE
    vae_2d: VAE
    by_beta: dict[float, VAE]
    images: np.ndarray
    training_images: np.ndarray
    labels: np.ndarray
    classes: list[str]
    scores: dict[str, np.ndarray]
    worst_paths: dict[str, list[str]]  # by split
    training: Record
    trials: pd.DataFrame  # search.csv
    search_summary: str
    trial_records: list[tuple[Record, search_plots.Used]]
    checks: dict[str, Any]


def write_report(found: ReportInputs, page: Path, figures: Path, advance: Callable[[], object] = int) -> None:
    """`advance` is told as each of the SECTIONS is done."""
    figures.mkdir(parents=True, exist_ok=True)
    values: dict[str, Any] = {}
    for section in SECTIONS:
        values |= section(found, figures)
        advance()
    protocol = describe(found.metrics["protocol"])
    write_page(page, "report.html", figures, found=found, metrics=found.metrics, protocol=protocol, **values)


def _images(found: ReportInputs, figures: Path) -> dict[str, Any]:
    gallery = Gallery(found.vae, found.images, found.labels)
    columns, units = gallery.columns, gallery.units()
    image_grid(gallery.reconstructions(), min(columns, len(found.images))).save(figures / "reconstructions.png")
    image_grid(gallery.samples(), columns).save(figures / "samples.png")
    image_grid(gallery.interpolations(columns), columns).save(figures / "interpolations.png")
    image_grid(gallery.traversals(units, columns), columns).save(figures / "traversals.png")
    image_grid(gallery.nearest(found.training_images), columns).save(figures / "nearest.png")
    if found.vae.classes:
        image_grid(gallery.classes(), len(gallery.shown_classes)).save(figures / "classes.png")
    if found.vae.posterior_module.level_sizes:
        image_grid(gallery.levels(), min(columns, len(found.images))).save(figures / "levels.png")
        if not gallery.by_quantile:
            image_grid(gallery.temperatures(), columns).save(figures / "temperatures.png")
    for name, split, images in (("explained", "validation", found.images), ("train", "train", found.training_images)):
        worst = torch.from_numpy(images[found.scores[f"{split}_index"]]) / 255
        image_grid(worst, 6).save(figures / f"worst-{name}.png")
    return {"units": units, "temperatures": TEMPERATURES, "gallery": gallery, "strips": explorer.strips(gallery, units)}


def _crops(found: ReportInputs, figures: Path) -> dict[str, Any]:
    crops = {name: torch.from_numpy(each) / 255 for name, each in found.scores.items() if name.startswith("crops-")}
    for name, each in crops.items():
        image_grid(each, 1, CROP_TILE).save(figures / f"{name}.png")
    return {"crop_side": crops["crops-images"].shape[-1]} if crops else {}


def _latents(found: ReportInputs, figures: Path) -> dict[str, Any]:
    count = max(20, min(SCATTER_POINTS, SCATTER_VALUES // found.images[0].size))
    images, labels = evenly_spaced(found.images, count), evenly_spaced(found.labels, count)
    means = centres(found.vae, images, labels)[:, : Gallery(found.vae, images).top].flatten(1).numpy()
    if means.shape[1] == 2:
        charts.scatter(figures / "means.png", means, labels, found.classes, "latent")
    elif means.shape[1] > 2 and len(means) >= 5 and means.std(0).max() > 0:
        charts.scatter(figures / "tsne.png", tsne(means), labels, found.classes, "t-SNE")
    if "unit_kl" in found.scores:
        kl, signal = found.scores["unit_kl"], found.scores["unit_signal"]
        charts.unit_kl(figures / "kl-per-unit.png", kl, signal, ACTIVE_VARIANCE)

    images, labels = evenly_spaced(found.images, 2 * SCATTER_POINTS), evenly_spaced(found.labels, 2 * SCATTER_POINTS)
    points = centres(found.vae_2d, images).numpy()
    charts.scatter(figures / "plane-scatter.png", points, labels, found.classes, "latent")
    image_grid(found.vae_2d.decode_mean(interpolation.plane(7)), 7).save(figures / "plane-grid.png")
    legend = (
        list(zip(found.classes, charts.CLASS_COLOURS, strict=False))
        if len(found.classes) <= len(charts.CLASS_COLOURS)
        else []
    )
    return {"plane": explorer.plane(found.vae_2d, points, labels, found.classes), "legend": legend}


def _curves(found: ReportInputs, figures: Path) -> dict[str, Any]:
    record = found.training
    if record.curves:
        for term in ("neg_elbo", "reconstruction", "kl"):
            kept = int(record.results["best_epoch"])
            charts.curve(figures / f"curve-{term.replace('_', '-')}.png", record.curves, term, kept)
        if (metric := found.metrics["selection"]["metric"]) not in IN_NATS:
            charts.curve(figures / "curve-selection.png", record.curves, metric, kept, ("validation",))
    if record.curves and "codebook_use" not in found.metrics["validation"]:  # no KL weight acts on a codebook
        objective = Objective(
            **{key: record.params[f"objective.{key}"] for key in ("beta", "schedule", "warmup", "cycles")}
        )
        weights = [kl_weight(objective, progress) for progress in np.linspace(1e-6, 1, 500)]
        charts.kl_weight(figures / "curve-kl-weight.png", len(record.curves), weights)
    return {}


def _search(found: ReportInputs, figures: Path) -> dict[str, Any]:
    rule, names = Rule(**found.metrics["selection"]), search_plots.searched(found.trials)
    finished = found.trials[found.trials["status"] == "finished"]  # the others trained for less
    rows = sorted(found.trials.to_dict("records"), key=lambda row: (-row.get("share", 1), rule.score(row)))[:TRIAL_ROWS]
    shown = [found.trial_records[number] for number in sorted({0, *(row["trial"] for row in rows)})] if rows else []
    if any(trial.curves for trial, _ in shown):
        winners = {found.trial_records[row["trial"]][0].key for row in rows if row["winner"]}
        search_plots.curves(figures / "search-curves.png", [trial for trial, _ in shown], winners, rule)
    effects = {}
    for name in names:
        if matched := search_plots.pairs(shown, name):
            search_plots.effect(figures / f"effect-{name}.png", matched, name, rule)
            effects[name] = matched[0][0].params["tune.share"]
    if len(finished) > 1:
        search_plots.rate_distortion(figures / "rate-distortion.png", finished, rule)
        search_plots.by_choice(finished).round(3).to_csv(figures / "rate-distortion.csv", index=False)
    for beta, vae in found.by_beta.items():
        gallery = Gallery(vae, found.images, found.labels)
        image_grid(gallery.samples(4)[:24], 6).save(figures / f"beta-{beta:g}-samples.png")
        image_grid(gallery.interpolations(6, 2), 6).save(figures / f"beta-{beta:g}-interpolations.png")
        image_grid(gallery.traversals(gallery.units()[:4], 6), 6).save(figures / f"beta-{beta:g}-traversals.png")
    return {"rule": rule, "searched": names, "show": show, "trials": rows, "effects": effects}


SECTIONS = (_images, _crops, _latents, _curves, _search)
