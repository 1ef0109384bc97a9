"""What a search leaves: its winner, its trials' records, a table of them, and the models that the report shows."""

import csv
import dataclasses
import shutil

from latentry import fileio
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.project import paths
from latentry.record import NAMING, Record, show
from latentry.search.history import METRICS, TrialHistory


def keep_models(params: Params, history: TrialHistory) -> None:
    for beta in params.tune.show_betas if "objective.beta" in searched(params) else ():
        done = [
            (n, t) for n, t in enumerate(history.trials) if t.params["objective.beta"] == beta and "score" in t.results
        ]
        if done:
            shutil.copytree(history.folder / f"model-{done[0][0]}", paths.SEARCH / f"beta-{beta:g}", dirs_exist_ok=True)


def write_results(search: Record | None, trials: list[Record], winner: Record | None) -> None:
    fileio.write_json(paths.WINNER, winner.choice if winner else {})
    records = [dataclasses.asdict(record) for record in ([search] if search else []) + trials]
    fileio.write_json(paths.TRIALS, records)
    names = list(dict.fromkeys([*NAMING[1:], *(winner.choice if winner else {}), "seed"]))
    paths.SEARCH_TABLE.parent.mkdir(exist_ok=True)
    with paths.SEARCH_TABLE.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["trial", *names, "status", "epochs", *METRICS, "winner"])
        for number, trial in enumerate(trials):
            status = "stopped" if trial.tags.get("stopped_early") == "true" else trial.status.lower()
            metrics = [trial.results.get(f"validation_{name}") for name in METRICS]
            cells = [*(show(trial.params[name]) for name in names), status, len(trial.curves)]
            won = winner is not None and trial.choice == winner.choice
            table.writerow([number, *cells, *("" if f is None else round(f, 4) for f in metrics), int(won)])
