"""report: draw the figures, and write the page that holds them."""

import pandas as pd
import safetensors.numpy

from latentry import fileio
from latentry.config.space import used
from latentry.console import progress
from latentry.data.manifest import paths_of
from latentry.data.source import SPLITS
from latentry.models.folder import WEIGHTS
from latentry.models.saved import load_vae
from latentry.project import paths
from latentry.project.device import project_device
from latentry.project.inputs import read_inputs
from latentry.project.ownership import replacing
from latentry.record import Record
from latentry.reporting.defects import inspection
from latentry.reporting.report import SECTIONS, ReportInputs, write_report
from latentry.search.winner import read_records, summary


def run() -> None:
    params, data = read_inputs()
    scores = safetensors.numpy.load_file(paths.need(paths.SCORES, "evaluate"))
    by_beta = {float(folder.name.removeprefix("beta-")): folder for folder in paths.SEARCH.glob("beta-*")}
    vae = load_vae(paths.need(paths.MODEL, "train")).to(project_device(params))
    worst_paths = {
        split: paths_of(paths.need(paths.MANIFEST, "validate"), split, scores[f"{split}_index"].tolist())
        for split in SPLITS
        if f"{split}_index" in scores
    }
    found = ReportInputs(
        title=params.experiment,
        metrics=fileio.read_json(paths.need(paths.METRICS, "evaluate")),
        vae=vae,
        vae_2d=load_vae(paths.MODEL_2D) if (paths.MODEL_2D / WEIGHTS).exists() else None,
        by_beta={beta: load_vae(by_beta[beta]) for beta in sorted(by_beta)},
        validation=data.split("validation"),
        train=data.split("train"),
        classes=data.classes,
        scores=scores,
        worst_paths=worst_paths,
        training=Record(**fileio.read_json(paths.need(paths.TRAINING, "train"))),
        trials=pd.read_csv(paths.need(paths.SEARCH_TABLE, "tune")),
        search_summary=summary(),
        trial_records=[(trial, used(params, trial.choice)) for trial in read_records()[1:]],
        checks=fileio.read_json(paths.need(paths.CHECKS, "validate")),
        inspection=inspection(vae, data, scores, worst_paths) if vae.network.patchwise else None,
    )
    with progress("Drawing", total=len(SECTIONS), unit=" sections") as bar, replacing(paths.FIGURES) as figures:
        write_report(found, paths.PAGE, figures, bar.update)
