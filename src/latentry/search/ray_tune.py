"""Run a search's trials with Ray Tune. Trials only train and report: the driver does all the logging."""

import dataclasses
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from latentry.cluster import ray_environment  # noqa: F401

# isort: split
import optuna
import ray
from ray import tune
from ray.tune.execution import tune_controller
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.tune.utils.object_cache import _ObjectCache

from latentry.cluster import session
from latentry.config.schema import Config
from latentry.config.space import Range, read_space
from latentry.record import Record
from latentry.search.asha import WarmupASHA
from latentry.search.history import TrialHistory
from latentry.search.trial import run_trial

RETRIES = 3  # for a trial whose node or process is lost. An error in the trial itself is not retried

Listener = Callable[[Record], None]


def _resources(params: Config) -> dict[str, float]:
    """Return what one trial takes of the cluster. `params` have been placed, so their device is settled."""
    gpus = 0 if params.train.device == "cpu" else params.cluster.gpus_per_trial
    return {"CPU": params.cluster.cpus_per_trial, "GPU": gpus}


def trials_at_once(params: Config) -> int:
    """Return how many trials the running Ray has room for."""
    session.require_cpus(params.cluster.cpus_per_trial, "cluster.cpus_per_trial")
    present = ray.cluster_resources()
    return max(1, int(min(present.get(name, 0) / each for name, each in _resources(params).items() if each)))


def run_trials(inputs: session.Inputs, history: TrialHistory, listener: Listener) -> None:
    """Run what the history lacks, in a Ray session. `listener` hears of each change to a trial's record."""
    params, trainable = inputs.params, tune.with_parameters(run_trial, inputs=inputs, folder=history.folder)
    with (
        # Tune would start one trial, wait until it runs, and only then start the next.
        mock.patch.dict(os.environ, TUNE_MAX_PENDING_TRIALS_PG=str(trials_at_once(params))),
        # On a shared cluster, someone else may have a use for an idle worker.
        mock.patch.object(tune_controller, "_ObjectCache", _ObjectCache if session.address() else _IdleWorkers),
    ):
        tune.Tuner(
            tune.with_resources(trainable, {name.lower(): each for name, each in _resources(params).items()}),
            tune_config=tune.TuneConfig(
                search_alg=_Proposer(params, history),
                scheduler=WarmupASHA() if history.adaptive else FIFOScheduler(),
                num_samples=-1,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="ray",
                storage_path=str(history.folder),
                verbose=0,
                callbacks=[_Relay(history, listener)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        ).fit()


class _IdleWorkers(_ObjectCache):
    """Keep all idle workers for the next rung. Tune keeps one, and a new one takes seconds to import and load."""

    def __init__(self, may_keep_one: bool) -> None:
        super().__init__(may_keep_one)
        self._max_num_objects: Any = defaultdict(lambda: sys.maxsize)


class _Proposer(Searcher):
    """Propose the history's trials as it makes them, and then, with `asha`, Optuna's suggestions."""

    def __init__(self, params: Config, history: TrialHistory) -> None:
        super().__init__()
        self.history = history
        self.started: set[int] = set()
        self.space = {name: _distribution(values) for name, values in read_space(params).items()}
        self.seed = params.seed

    def suggest(self, trial_id: str) -> Any:
        """Return the next trial's config, or None to have Tune ask again once the rung has ended."""
        history, unfinished = self.history, self.history.unfinished()
        if waiting := [number for number in unfinished if number not in self.started]:
            number = waiting[0]
        elif history.left > len(unfinished):
            number = history.add(self._ask())
        else:
            return None if unfinished else self.FINISHED
        self.started.add(number)
        return {"number": number} | history.job(number)

    def _ask(self) -> dict[str, Any]:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=self.seed + len(self.history.trials))
        study = optuna.create_study(sampler=sampler)
        for record in self.history.trials:
            if record.status == "FINISHED" and all(self._holds(*item) for item in record.choice.items()):
                value = record.results["score"]
                study.add_trial(optuna.trial.create_trial(params=record.choice, distributions=self.space, value=value))
        return dict(study.ask(self.space).params)

    def _holds(self, name: str, value: Any) -> bool:
        """Return whether the space has this value."""
        values: Any = self.space[name]
        if isinstance(values, optuna.distributions.CategoricalDistribution):
            return value in values.choices
        return value is not None and values.low <= value <= values.high

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """Do nothing, since results reach Optuna through the history."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle nothing: Tune asks for a restore that is never used, and the history does not pickle."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        """Write an empty file, since the history keeps the state."""
        Path(checkpoint_path).touch()


def _distribution(values: list[Any] | Range) -> optuna.distributions.BaseDistribution:
    if isinstance(values, list):
        return optuna.distributions.CategoricalDistribution(values)
    kind = (
        optuna.distributions.IntDistribution if isinstance(values.low, int) else optuna.distributions.FloatDistribution
    )
    return kind(*dataclasses.astuple(values))


class _Relay(tune.Callback):
    def __init__(self, history: TrialHistory, listener: Listener) -> None:
        self.history, self.listener = history, listener

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.listener(self.history.trials[trial.config["number"]])

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        record = self.history.trials[trial.config["number"]]
        if "failure" in result:
            record.tags["error"] = result["failure"]
        elif result["curve"]["epoch"] > len(record.curves):  # a resumed trial repeats its earlier epochs
            record.curves.append(result["curve"])
            record.results |= result["results"]
            self.listener(record)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.listener(self.history.close(trial.config["number"]))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.history.trials[trial.config["number"]].tags["error"] = "its process died repeatedly, perhaps out of memory"
        self.on_trial_complete(iteration, trials, trial)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle nothing: Tune asks for a restore that is never used, and a store's client does not pickle."""
        return {}
