"""Run a search's trials with Ray Tune. Trials only train and report: the driver does all the logging."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from latentry.integrations import ray_environment  # noqa: F401

# isort: split
import optuna
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from latentry.data.prepared import Prepared
from latentry.integrations import cluster
from latentry.integrations.trial import run_trial
from latentry.params.schema import Params
from latentry.params.space import Range, read_space
from latentry.record import Record
from latentry.training.ledger import Ledger

RETRIES = 3  # for a trial whose node or process is lost. An error in the trial itself is not retried
FIRST_RUNG = 20  # percent of a trial

Listener = Callable[[Record], None]


def run_trials(params: Params, data: Prepared, ledger: Ledger, listener: Listener) -> None:
    """Run what the ledger lacks. `listener` hears of each change to a trial's record."""
    adaptive = params.tune.search == "asha"
    with cluster.ray_session():
        cluster.require_cpus(params.cluster.cpus_per_trial, "cluster.cpus_per_trial")
        gpus = cluster.gpus_each(params.train.device, params.cluster.gpus_per_trial)
        trainable = tune.with_parameters(run_trial, params=params, splits=cluster.Splits(data), folder=ledger.folder)
        tune.Tuner(
            tune.with_resources(trainable, {"cpu": params.cluster.cpus_per_trial, "gpu": gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Proposer(params, ledger),
                scheduler=PatientASHA() if adaptive else FIFOScheduler(),
                num_samples=ledger.left,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="ray",
                storage_path=str(ledger.folder),
                verbose=0,
                callbacks=[_Relay(ledger, listener)],
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        ).fit()


class PatientASHA(ASHAScheduler):
    """Judges a trial only after its KL warm-up, and never at its last epoch, where stopping saves nothing."""

    def __init__(self) -> None:
        super().__init__("percent", "score", "min", max_t=100, grace_period=FIRST_RUNG, reduction_factor=2)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return super().on_trial_result(tune_controller, trial, result) if result.get("judged") else self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        self.on_trial_remove(tune_controller, trial)


class _Proposer(Searcher):
    """First the ledger's unfinished trials, then, if it has room for more, Optuna's suggestions."""

    def __init__(self, params: Params, ledger: Ledger) -> None:
        super().__init__()
        self.ledger, self.waiting = ledger, ledger.unfinished()
        self.space = {name: _distribution(values) for name, values in read_space(params).items()}
        self.seed = params.seed

    def suggest(self, trial_id: str) -> dict[str, Any]:
        number = self.waiting.pop(0) if self.waiting else self.ledger.add(self._ask())
        return {"number": number, "changes": self.ledger.changes(number)}

    def _ask(self) -> dict[str, Any]:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=self.seed + len(self.ledger.trials))
        study = optuna.create_study(sampler=sampler)
        for record in self.ledger.trials:
            if record.status == "FINISHED" and all(self._holds(*item) for item in record.choice.items()):
                value = record.results["score"]
                study.add_trial(optuna.trial.create_trial(params=record.choice, distributions=self.space, value=value))
        return dict(study.ask(self.space).params)

    def _holds(self, name: str, value: Any) -> bool:
        """The untuned params can lie outside the space."""
        values: Any = self.space[name]
        if isinstance(values, optuna.distributions.CategoricalDistribution):
            return value in values.choices
        return value is not None and values.low <= value <= values.high

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        """Results reach Optuna through the ledger."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """The ledger is the state."""
        Path(checkpoint_path).touch()


def _distribution(values: list[Any] | Range) -> optuna.distributions.BaseDistribution:
    if isinstance(values, list):
        return optuna.distributions.CategoricalDistribution(values)
    kind = (
        optuna.distributions.IntDistribution if isinstance(values.low, int) else optuna.distributions.FloatDistribution
    )
    return kind(*dataclasses.astuple(values))


class _Relay(tune.Callback):
    def __init__(self, ledger: Ledger, listener: Listener) -> None:
        self.ledger, self.listener = ledger, listener

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.listener(self.ledger.trials[trial.config["number"]])

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **info: Any) -> None:
        record = self.ledger.trials[trial.config["number"]]
        if "failure" in result:
            record.tags["error"] = result["failure"]
        elif result["curve"]["epoch"] > len(record.curves):  # a resumed trial repeats its earlier epochs
            record.curves.append(result["curve"])
            record.results["seconds_training"] = result["seconds"]
            self.listener(record)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.listener(self.ledger.close(trial.config["number"]))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.ledger.trials[trial.config["number"]].tags["error"] = "its process died repeatedly, perhaps out of memory"
        self.on_trial_complete(iteration, trials, trial)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its run config for a restore that is never used, and a store's client does not pickle."""
        return {}
