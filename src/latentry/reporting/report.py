"""Make every figure of a VAE's report, and put them on one page."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from latentry.config.schema import Objective
from latentry.data.split import Split
from latentry.evaluation.protocol import describe
from latentry.evaluation.selection import IN_NATS, Rule
from latentry.metrics.description import descriptions
from latentry.metrics.elbo import ACTIVE_VARIANCE
from latentry.models.schedules import kl_weight
from latentry.models.vae import VAE
from latentry.record import Record, show
from latentry.reporting import charts, explorer, search_plots
from latentry.reporting.gallery import STRIP, TEMPERATURES, Gallery
from latentry.reporting.grids import image_grid, numbered
from latentry.reporting.page import inline, write_page

TRIAL_ROWS = 200
CROP_TILE = 256
MIN_TSNE_POINTS, PERPLEXITY = 5, 30


@dataclass(frozen=True)
class ReportInputs:
    """All that a report shows."""

    title: str
    metrics: dict[str, Any]
    vae: VAE
    vae_2d: VAE | None  # without one, the explorer shows a plane through the model's own latents
    by_beta: dict[float, VAE]
    validation: Split
    train: Split
    classes: list[str]
    scores: dict[str, np.ndarray]
    worst_paths: dict[str, list[str]]  # by split
    training: Record
    trials: pd.DataFrame  # search.csv
    search_summary: str
    trial_records: list[tuple[Record, search_plots.Used]]
    checks: dict[str, Any]
    inspection: dict[str, Any] | None = None  # of a model that finds defects, in place of all that shows latents

    @cached_property
    def gallery(self) -> Gallery:
        return Gallery(self.vae, self.validation)


def write_report(found: ReportInputs, page: Path, figures: Path, advance: Callable[[], object] = int) -> None:
    """Write the figures and the page, and call `advance` as each of the SECTIONS is done."""
    figures.mkdir(parents=True, exist_ok=True)
    values: dict[str, Any] = {}
    for section in (_curves, _search) if found.inspection else SECTIONS:
        values |= section(found, figures)
        advance()
    protocol = describe(found.metrics["protocol"])
    write_page(page, "report.html", figures, found=found, metrics=found.metrics, protocol=protocol, **values)


def _jobs(found: ReportInputs, figures: Path) -> dict[str, Any]:
    """Draw the strip of images that stands beside each job's line."""
    gallery, images = found.gallery, found.validation["images"]
    by_cost = np.argsort(found.scores["neg_elbo"])[np.linspace(0, len(images) - 1, STRIP).round().astype(int)]
    strips = {
        "reconstruct": lambda: (
            gallery.reconstructions(1, STRIP // 2).unflatten(0, (2, -1)).transpose(0, 1).flatten(0, 1)
        ),
        "sample": lambda: gallery.samples(1)[:STRIP],
        "embed": lambda: gallery.neighbours(1, STRIP),
        "compress": lambda: torch.from_numpy(images[by_cost]) / 255,
    }
    return {"strips": {job: inline(image_grid(strips[job](), STRIP)) for job in found.metrics["verdict"]["jobs"]}}


def _images(found: ReportInputs, figures: Path) -> dict[str, Any]:
    gallery, columns = found.gallery, found.gallery.columns
    of_images = min(columns, len(found.validation["images"]))
    image_grid(gallery.reconstructions(), of_images).save(figures / "reconstructions.png")
    image_grid(gallery.samples(), columns).save(figures / "samples.png")
    image_grid(gallery.interpolations(columns), columns).save(figures / "interpolations.png")
    image_grid(gallery.traversals(columns), columns).save(figures / "traversals.png")
    image_grid(gallery.nearest(found.train["images"]), columns).save(figures / "nearest.png")
    if "embed" in found.metrics["verdict"]["jobs"]:
        image_grid(gallery.neighbours(6, columns), of_images).save(figures / "neighbours.png")
    if gallery.shown_classes:
        image_grid(gallery.classes(), len(gallery.shown_classes)).save(figures / "classes.png")
    if found.vae.posterior_module.level_sizes:
        image_grid(gallery.levels(), of_images).save(figures / "levels.png")
        if gallery.takes_temperature:
            image_grid(gallery.temperatures(), columns).save(figures / "temperatures.png")
    for figure, name, split in (("explained", "validation", found.validation), ("train", "train", found.train)):
        worst = torch.from_numpy(split["images"][found.scores[f"{name}_index"]]) / 255
        numbered(worst, 6).save(figures / f"worst-{figure}.png")
    return {"temperatures": TEMPERATURES, "gallery": gallery, "sliders": explorer.sliders(gallery)}


def _crops(found: ReportInputs, figures: Path) -> dict[str, Any]:
    crops = {name: torch.from_numpy(each) / 255 for name, each in found.scores.items() if name.startswith("crops-")}
    for name, each in crops.items():
        image_grid(each, 1, CROP_TILE).save(figures / f"{name}.png")
    return {"crop_side": crops["crops-images"].shape[-1]} if crops else {}


def _latents(found: ReportInputs, figures: Path) -> dict[str, Any]:
    from sklearn.manifold import TSNE

    gallery = found.gallery
    means, labels = gallery.latents[:, : gallery.top].flatten(1).double().numpy(), gallery.scattered["labels"]
    if means.shape[1] == 2:
        charts.scatter(figures / "means.png", means, labels, found.classes, "latent")
    elif means.shape[1] > 2 and len(means) >= MIN_TSNE_POINTS and (scale := means.std(0).max()) > 0:
        tsne = TSNE(perplexity=min(PERPLEXITY, (len(means) - 1) / 3), max_iter=500, random_state=0)
        charts.scatter(figures / "tsne.png", tsne.fit_transform(means / scale), labels, found.classes, "t-SNE")
    if "unit_kl" in found.scores:
        kl, signal = found.scores["unit_kl"], found.scores["unit_signal"]
        charts.unit_kl(figures / "kl-per-unit.png", kl, signal, ACTIVE_VARIANCE)
    return {}


def _plane(found: ReportInputs, figures: Path) -> dict[str, Any]:
    gallery = Gallery(found.vae_2d, found.validation) if found.vae_2d else found.gallery
    points, axis = gallery.directions.coordinates.numpy(), "latent" if found.vae_2d else "direction"
    charts.scatter(figures / "plane-scatter.png", points, gallery.scattered["labels"], found.classes, axis)
    image_grid(gallery.plane(7), 7).save(figures / "plane-grid.png")
    coloured = found.classes if len(found.classes) <= len(charts.CLASS_COLOURS) else []
    return {
        "plane": explorer.plane(gallery, found.classes),
        "legend": list(zip(coloured, charts.CLASS_COLOURS, strict=False)),
    }


def _curves(found: ReportInputs, figures: Path) -> dict[str, Any]:
    record = found.training
    if record.curves:
        for term in ("neg_elbo", "reconstruction", "kl"):
            kept = int(record.results["best_epoch"])
            charts.curve(figures / f"curve-{term.replace('_', '-')}.png", record.curves, term, kept)
        if (metric := found.metrics["selection"]["metric"]) not in IN_NATS:
            label = descriptions(found.metrics)[metric].label_with_unit
            charts.curve(figures / "curve-selection.png", record.curves, metric, kept, ("validation",), label)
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
        gallery = Gallery(vae, found.validation)
        image_grid(gallery.samples(4)[:24], 6).save(figures / f"beta-{beta:g}-samples.png")
        image_grid(gallery.interpolations(6, 2), 6).save(figures / f"beta-{beta:g}-interpolations.png")
        image_grid(gallery.traversals(6, 4), 6).save(figures / f"beta-{beta:g}-traversals.png")
    return {"rule": rule, "searched": names, "show": show, "trials": rows, "effects": effects}


SECTIONS = (_jobs, _images, _crops, _latents, _plane, _curves, _search)
