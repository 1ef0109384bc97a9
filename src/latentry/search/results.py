"""Write what a search leaves: its winner, its trials' records and their table, and models that the report shows."""

import csv
import dataclasses
import shutil

from latentry import fileio
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.project import paths
from latentry.record import NAMING, Record, show
from latentry.search.history import TrialHistory

METRICS = ("neg_elbo", "reconstruction", "kl", "active_units")


def keep_models(params: Params, history: TrialHistory) -> None:
    """Keep a model for each of `tune.show_betas`, from the first of that beta's longest trials."""
    for beta in params.tune.show_betas if "objective.beta" in searched(params) else ():
        if done := [t for t in history.trials if t.params["objective.beta"] == beta and t.status == "FINISHED"]:
            model = history.folder / f"model-{max(done, key=lambda trial: trial.params['tune.share']).key}"
            shutil.copytree(model, paths.SEARCH / f"beta-{beta:g}", dirs_exist_ok=True)


def write_results(search: Record | None, trials: list[Record]) -> None:
    winner = next((trial for trial in trials if "winner" in trial.tags), None)
    fileio.write_json(paths.WINNER, winner.choice if winner else {})
    records = [dataclasses.asdict(record) for record in ([search] if search else []) + trials]
    fileio.write_json(paths.TRIALS, records)
    names = list(dict.fromkeys([*NAMING[1:], *(winner.choice if winner else {}), "seed"]))
    measured = [key.removeprefix("validation_") for key in (winner.results if winner else ()) if "validation_" in key]
    columns = list(dict.fromkeys([*METRICS, *measured]))
    longest = {repr(trial.choice): trial.tags["rung"] for trial in trials}
    paths.SEARCH_TABLE.parent.mkdir(exist_ok=True)
    with paths.SEARCH_TABLE.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["trial", *names, "share", "status", "epochs", *columns, "winner"])
        for number, trial in enumerate(trials):
            status = trial.status.lower()
            if status == "finished" and trial.tags["rung"] != longest[repr(trial.choice)]:
                status = "promoted"
            elif status == "finished" and (trial.tags["stopped_early"], trial.tags["rung"]) != (
                "false",
                trials[-1].tags["rung"],
            ):
                status = "stopped"
            cells = [*(show(trial.params[name]) for name in names), f"{trial.params['tune.share']:.3g}", status]
            metrics = [trial.results.get(f"validation_{name}") for name in columns]
            rounded = ["" if value is None else round(value, 4) for value in metrics]
            table.writerow([number, *cells, len(trial.curves), *rounded, int("winner" in trial.tags)])
