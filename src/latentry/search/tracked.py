"""Run a search to its end: resumable, with a progress bar, and with each trial a run in MLflow."""

import dataclasses
import math
import os
import statistics
import time

from latentry import fileio
from latentry.cluster import session
from latentry.cluster.placement import place_trials
from latentry.config.schema import Config
from latentry.config.space import read_space
from latentry.console import progress, say, say_device
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.selection import Rule
from latentry.project.inputs import with_pretrained_path
from latentry.project.provenance import run_tags
from latentry.project.resumable import resumable
from latentry.record import Record, describe, logged_params, search_params
from latentry.search.estimate import announcement, duration
from latentry.search.history import TrialHistory
from latentry.search.outcome import decide, values
from latentry.search.ray_tune import run_trials, trials_at_once
from latentry.tracking.runs import DESCRIPTION, Tracker, tracker


def run_search(params: Config, data: Prepared) -> TrialHistory:
    """Run what is left of the search, and tag the trials of the winning choice and of the starting params."""
    started, space = time.perf_counter(), read_space(params)
    given = logged_params(params) | search_params(params)
    storage = session.shared_storage(params.cluster.storage)
    with (
        resumable("tune", given, data.fingerprints_to_resume, storage) as current,
        tracker(params.experiment) as runs,
    ):
        fixed = {name: value for name, value in given.items() if name not in space}
        search = Record(current.key, "", fixed, run_tags("tune", data.fingerprint))
        history = TrialHistory(params, current.folder, search)
        if (concluded := current.folder / "concluded.json").exists():
            history.search, *history.trials = (Record(**record) for record in fileio.read_json(concluded))
            return history
        names = ", ".join(name.rpartition(".")[2] for name in space)
        search.name = f"search: {sum(rung.trials for rung in history.rungs)} trials of {names}"
        with runs.running(search):
            if history.left:
                _run_what_is_left(with_pretrained_path(params), data, history, runs)
            _conclude(history, Rule.of(params, data.split("train")["images"].shape[1:]), time.perf_counter() - started)
            for trial in history.trials:
                if trial.tags.keys() & {"winner", "start"}:
                    runs.follow(trial, search)
        fileio.write_json(concluded, [dataclasses.asdict(record) for record in (search, *history.trials)])
        for checkpoint in current.folder.glob("*.safetensors"):
            checkpoint.unlink()
    return history


def _run_what_is_left(params: Config, data: Prepared, history: TrialHistory, runs: Tracker) -> None:
    with session.ray_session():
        placement = place_trials(params)
        say_device(placement.name)
        at_once = trials_at_once(params := placement.applied(params))
        inputs = session.Inputs(params, data)  # before the estimate limits the threads, since losses precompute here
        say(announcement(inputs, history, at_once))
        with progress("Searching", total=100, unit="%") as bar:

            def heard(trial: Record) -> None:
                runs.follow(trial, history.search)
                bar.update(min(int(100 * history.cost / history.planned_cost), 100) - bar.n)
                if trial.status == "FAILED":
                    say(f"{trial.name} failed: {trial.tags['error']}")

            try:
                run_trials(inputs, history, heard)
            finally:
                for number in history.unfinished():
                    if runs.is_open(trial := history.trials[number]):
                        runs.follow(dataclasses.replace(trial, status="KILLED"), history.search)
    if history.left:
        raise UserError("The search was cut short. Run it again, and it carries on.")


def _conclude(history: TrialHistory, rule: Rule, seconds: float) -> None:
    search, trials = history.search, history.trials
    outcome = decide(trials, rule)
    for trial in outcome.winner:
        trial.tags["winner"] = "true"
    for trial in trials:
        if trial.choice == trials[0].choice:
            trial.tags["start"] = "true"
    cost = f"{history.cost:.3g} training runs ({len(trials)} trials, {duration(seconds)})"
    search.tags |= {
        "winner": outcome.winner[0].name,
        "summary": f"The search cost {cost} and {outcome.words(rule, trials[0].choice)}.",
        "cores": str(os.cpu_count()),
    }
    search.tags[DESCRIPTION] = (
        f"{search.tags['summary']}\n\n"
        f"- Starting params, whose trials have the tag `start`: `{describe(trials[0].choice)}`\n"
        f"- Chosen params, whose trials have the tag `winner`: `{describe(outcome.winner[0].choice)}`\n"
        f"- Rule: the {rule}. Under **Artifacts**, `search.csv` lists every trial."
    )
    training = sum(trial.results.get("seconds_training", 0) for trial in trials)
    search.results = {"cost": history.cost, "seconds_training": training, "seconds": seconds}
    if not math.isnan(outcome.gain):
        search.results |= {"gain": outcome.gain, "lasting_gain": outcome.lasting_gain, "gain_stderr": outcome.error}
    if len(outcome.winner) > 1 and history.rungs[-1].share == 1 and not history.adaptive:
        search.results |= {"seed_std": statistics.stdev(values(outcome.winner, rule)), "seeds": len(outcome.winner)}
