"""train: fit the model, with the search's winner in place of the params that were searched."""

import csv

from latentry import project
from latentry.console import say
from latentry.integrations.ownership import check_name
from latentry.params.file import read_params
from latentry.stages.fitting import fit_vae
from latentry.stages.winner import read_winner, replacements

COLUMNS = ("kl_weight", *(f"{s}_{t}" for s in ("train", "validation") for t in ("neg_elbo", "reconstruction", "kl")))


def run() -> None:
    params = read_params(project.PARAMS)
    check_name(params.model_name)
    winner = read_winner(params)
    if text := replacements(params, winner):
        say(text)
    record = fit_vae("train", "final", params.replace(winner), project.MODEL, project.TRAINING, winner)
    project.CURVES.parent.mkdir(exist_ok=True)
    with project.CURVES.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["epoch", *COLUMNS])
        table.writerows([epoch["epoch"], *(round(epoch[name], 4) for name in COLUMNS)] for epoch in record.curves)
