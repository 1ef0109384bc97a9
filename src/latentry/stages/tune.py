"""tune: search the space in params.yaml, and write the winner for train."""

import csv
import dataclasses
import os
import shutil
import time

from latentry import project
from latentry.console import progress, say
from latentry.errors import UserError
from latentry.params.file import read_params
from latentry.params.schema import Params
from latentry.params.space import read_space
from latentry.record import NAMING, Record, logged_params, show
from latentry.stages.attempt import attempt, provenance
from latentry.stages.check import pretrained_stamp, with_pretrained_path
from latentry.training.ledger import FIGURES, Ledger


def run() -> None:
    params = read_params(project.PARAMS)
    shutil.rmtree(project.SEARCH, ignore_errors=True)
    if params.tune.trials and read_space(params):
        ledger = _search(params)
        winner = ledger.winner()
        _keep_models(params, ledger)
        _write(ledger.search, ledger.trials, winner)
        say(f"The best of {len(ledger.trials)} trials: {winner.name}")
    else:
        _write(None, [], None)
        say("No search: " + ("every param in tune.space is pinned." if params.tune.trials else "tune.trials is 0."))


def _search(params: Params) -> Ledger:
    from latentry.data.prepared import Prepared
    from latentry.integrations.cluster import shared_storage
    from latentry.integrations.ownership import check_name
    from latentry.integrations.search import run_trials
    from latentry.integrations.tracking import tracker

    data, started = Prepared.open(), time.perf_counter()
    check_name(params.model_name)
    values = logged_params(params) | params.flat("tune")
    inputs = [values, data.fingerprint, pretrained_stamp(params)]
    with attempt("tune", inputs, shared_storage(params.cluster.storage)) as current, tracker(params.experiment) as runs:
        name = f"search: {', '.join(name.split('.')[1] for name in read_space(params))} seed={params.seed}"
        search = Record(current.key, name, values, provenance("tune", data.fingerprint))
        ledger = Ledger(params, current.folder, search)
        with runs.running(search), progress("Searching", total=ledger.size, unit=" trials") as bar:

            def heard(trial: Record) -> None:
                runs.follow(trial, search)
                bar.update(round(ledger.done, 2) - bar.n)
                if trial.status == "FAILED":
                    say(f"{trial.name} failed: {trial.tags['error']}")

            try:
                if ledger.left:
                    run_trials(with_pretrained_path(params), data, ledger, heard)
            finally:
                for number in ledger.unfinished():
                    if runs.is_open(trial := ledger.trials[number]):
                        runs.follow(dataclasses.replace(trial, status="KILLED"), search)
            if ledger.left:
                raise UserError("The search was cut short. Run it again, and it carries on.")
            winner = ledger.winner()
            search.tags["winner"] = winner.name
            training = sum(trial.results.get("seconds_training", 0) for trial in ledger.trials)
            search.results = {key: value for key, value in winner.results.items() if key.startswith("validation")}
            search.results |= {"seconds_training": training, "seconds": time.perf_counter() - started}
            search.tags["cores"] = str(os.cpu_count())
    return ledger


def _keep_models(params: Params, ledger: Ledger) -> None:
    for beta in params.tune.show_betas if "objective.beta" in read_space(params) else ():
        done = [
            (n, t) for n, t in enumerate(ledger.trials) if t.params["objective.beta"] == beta and "score" in t.results
        ]
        if done:
            shutil.copytree(
                ledger.folder / f"model-{done[0][0]}", project.SEARCH / f"beta-{beta:g}", dirs_exist_ok=True
            )


def _write(search: Record | None, trials: list[Record], winner: Record | None) -> None:
    project.write_json(project.WINNER, winner.choice if winner else {})
    records = [dataclasses.asdict(record) for record in ([search] if search else []) + trials]
    project.write_json(project.TRIALS, records)
    names = list(dict.fromkeys([*NAMING[1:], *(winner.choice if winner else {}), "seed"]))
    project.SEARCH_TABLE.parent.mkdir(exist_ok=True)
    with project.SEARCH_TABLE.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["trial", *names, "status", "epochs", *FIGURES, "winner"])
        for number, trial in enumerate(trials):
            status = "stopped" if trial.tags.get("stopped_early") == "true" else trial.status.lower()
            metrics = [trial.results.get(f"validation_{name}") for name in FIGURES]
            cells = [*(show(trial.params[name]) for name in names), status, len(trial.curves)]
            won = winner is not None and trial.choice == winner.choice
            table.writerow([number, *cells, *("" if f is None else round(f, 4) for f in metrics), int(won)])
