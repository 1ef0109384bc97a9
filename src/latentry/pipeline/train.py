"""The `train` stage fits the model, with the search's winner in place of the params that were searched."""

import csv

import torch

from latentry.console import say
from latentry.models.objective import TERMS
from latentry.models.saving import save_vae
from latentry.project import paths
from latentry.project.inputs import lineage_tags, read_inputs, require_labels, training_split, with_pretrained_path
from latentry.record import logged_params, run_name
from latentry.reporting.terminal import say_if_unconditional
from latentry.search.winner import read_winner, replacements
from latentry.tracking.ownership import check_name
from latentry.tracking.parent import describe_parent, settle_parent
from latentry.tracking.training import tracked_training
from latentry.training.vae_run import VaeRun

COLUMNS = ("kl_weight", *(f"{split}_{term}" for split in ("train", "validation") for term in TERMS))


def run() -> None:
    torch.set_flush_denormal(True)  # before torch starts its threads: they inherit it, and cannot be told later
    settle_parent()
    params, data = read_inputs()
    check_name(params.model_name)
    require_labels(params, data)
    if params.train.init_from:
        say(describe_parent())
    if text := replacements(params, winner := read_winner(params)):
        say(text)
    values = logged_params(params := params.replace(winner))
    params, storage = with_pretrained_path(params), None
    if params.train.workers > 1:
        from latentry.cluster import session, workers

        storage = session.shared_storage(params.cluster.storage)
    name = f"final: {run_name(values, winner)}"
    with tracked_training("train", name, values, params.experiment, data, paths.TRAINING, storage) as tracked:
        tracked.record.choice = winner
        if params.train.workers > 1:
            training = workers.train_together(params, data, tracked.checkpoint, tracked.log)
        else:
            training = VaeRun.on(params, data, tracked.checkpoint, training_split(params, data))
        say_if_unconditional(params, training.vae.classes)
        tracked.train(training)
        save_vae(vae := training.finished_model(data), paths.MODEL)
        tracked.record.tags |= lineage_tags(vae.about)
    paths.CURVES.parent.mkdir(exist_ok=True)
    with paths.CURVES.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["epoch", *COLUMNS])
        table.writerows(
            [epoch["epoch"], *(round(epoch[name], 4) for name in COLUMNS)] for epoch in tracked.record.curves
        )
