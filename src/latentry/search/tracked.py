"""Run a search to its end: resumable, with a progress bar, and with each trial a run in MLflow."""

import dataclasses
import os
import time

from latentry.cluster.session import shared_storage
from latentry.config.schema import Params
from latentry.config.space import read_space
from latentry.console import progress, say
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.project.inputs import with_pretrained_path
from latentry.project.resumable import provenance, resumable_run
from latentry.record import Record, logged_params
from latentry.search.history import TrialHistory
from latentry.search.ray_tune import run_trials
from latentry.tracking.runs import tracker


def run_search(params: Params, data: Prepared) -> TrialHistory:
    started = time.perf_counter()
    values = logged_params(params) | params.flat("tune")
    inputs = [values, data.fingerprint]
    with (
        resumable_run("tune", inputs, shared_storage(params.cluster.storage)) as current,
        tracker(params.experiment) as runs,
    ):
        name = f"search: {', '.join(name.split('.')[1] for name in read_space(params))} seed={params.seed}"
        search = Record(current.key, name, values, provenance("tune", data.fingerprint))
        history = TrialHistory(params, current.folder, search)
        with runs.running(search), progress("Searching", total=history.size, unit=" trials") as bar:

            def heard(trial: Record) -> None:
                runs.follow(trial, search)
                bar.update(round(history.done, 2) - bar.n)
                if trial.status == "FAILED":
                    say(f"{trial.name} failed: {trial.tags['error']}")

            try:
                if history.left:
                    run_trials(with_pretrained_path(params), data, history, heard)
            finally:
                for number in history.unfinished():
                    if runs.is_open(trial := history.trials[number]):
                        runs.follow(dataclasses.replace(trial, status="KILLED"), search)
            if history.left:
                raise UserError("The search was cut short. Run it again, and it carries on.")
            winner = history.winner()
            search.tags["winner"] = winner.name
            training = sum(trial.results.get("seconds_training", 0) for trial in history.trials)
            search.results = {key: value for key, value in winner.results.items() if key.startswith("validation")}
            search.results |= {"seconds_training": training, "seconds": time.perf_counter() - started}
            search.tags["cores"] = str(os.cpu_count())
    return history
