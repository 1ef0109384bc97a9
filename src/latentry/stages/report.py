"""report: the figures, and the page that holds them."""

import pandas as pd
import safetensors.numpy

from latentry import project
from latentry.console import progress
from latentry.data.manifest import paths_of
from latentry.data.prepared import Prepared
from latentry.models.saved import load_vae
from latentry.params.file import read_params
from latentry.record import Record
from latentry.reporting.report import SECTIONS, Findings, write_report
from latentry.training.hardware import pick_device


def run() -> None:
    params, data = read_params(project.PARAMS), Prepared.open()
    scores = safetensors.numpy.load_file(project.need(project.SCORES, "evaluate"))
    by_beta = {float(folder.name.removeprefix("beta-")): folder for folder in project.SEARCH.glob("beta-*")}
    found = Findings(
        title=params.experiment,
        metrics=project.read_json(project.need(project.METRICS, "evaluate")),
        vae=load_vae(project.MODEL).to(pick_device(params.train.device)),
        vae_2d=load_vae(project.need(project.MODEL_2D, "train-2d")),
        by_beta={beta: load_vae(by_beta[beta]) for beta in sorted(by_beta)},
        images=data.images("validation"),
        labels=data.labels("validation"),
        classes=data.classes,
        scores=scores,
        worst_paths=paths_of(project.need(project.MANIFEST, "validate"), "validation", scores["worst"].tolist()),
        training=Record(**project.read_json(project.need(project.TRAINING, "train"))),
        trials=pd.read_csv(project.need(project.SEARCH_TABLE, "tune")),
        checks=project.read_json(project.need(project.CHECKS, "validate")),
    )
    with progress("Drawing", total=len(SECTIONS), unit=" sections") as bar:
        write_report(found, project.PAGE, project.FIGURES, bar.update)
