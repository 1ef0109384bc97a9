"""Keep a search's trials on disk as they finish, so that an interrupted search carries on."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.config.schema import Params
from latentry.config.space import read_space, starting_values
from latentry.errors import UserError
from latentry.record import Record, describe, logged_params
from latentry.search import halving
from latentry.search.candidates import Choice, always_tried, candidates
from latentry.search.halving import Rung
from latentry.search.outcome import by_choice

DEFAULT_SHARE = 0.4  # of the final run, for a trial of `random` or `asha`
MOST_CHOICES = 1000  # that `tune.trials: auto` tries
FIXED_LENGTH = ("train.epochs", "train.max_steps", "train.budget")  # of the final run, so a trial does not log them


class TrialHistory:
    """The trials of a search. A rung is added whenever all trials have ended; with `asha`, `add` adds each trial."""

    def __init__(self, params: Params, folder: Path, search: Record) -> None:
        self.params, self.folder, self.search = params, folder, search
        self.tags = search.tags | {"stage": "trial"}
        self.adaptive = params.tune.search == "asha"
        self.kept = always_tried(params, read_space(params))
        self.rungs, choices = _plan(params, len(self.kept))
        self.trials: list[Record] = []
        self.stages = self._stages(choices)
        self._grow()
        while self.adaptive and (saved := self._path(len(self.trials))).exists():
            self._append(fileio.read_json(saved)["choice"], 0, 0)

    @property
    def left(self) -> int:
        """Count the trials that could start now."""
        return len(self.unfinished()) + (self.rungs[0].trials - len(self.trials) if self.adaptive else 0)

    @property
    def planned_cost(self) -> float:
        return sum(rung.share * rung.trials for rung in self.rungs)

    @property
    def cost(self) -> float:
        """Return the cost so far, in training runs."""
        return sum(trial.results.get("cost", 0) for trial in self.trials)

    def unfinished(self) -> list[int]:
        return [number for number, record in enumerate(self.trials) if record.status == "RUNNING"]

    def job(self, number: int) -> dict[str, Any]:
        """Return what a worker needs to run a trial."""
        record = self.trials[number]
        changes = record.choice | {"seed": record.params["seed"]}
        return {"key": record.key, "changes": changes, "share": record.params["tune.share"]}

    def add(self, choice: Choice) -> int:
        self._append(choice, 0, 0)
        return self._save(len(self.trials) - 1)

    def close(self, number: int) -> Record:
        """End a trial, giving it the results of its best epoch after the warm-up."""
        record = self.trials[number]
        if "error" in record.tags:
            record.status = "FAILED"
        else:
            best = min((epoch for epoch in record.curves[::-1] if epoch["settled"]), key=lambda epoch: epoch["score"])
            record.results |= {key: value for key, value in best.items() if key.startswith(("score", "validation_"))}
            record.status = "FINISHED"
            record.tags["stopped_early"] = str(record.curves[-1]["progress"] < 1).lower()
        self._save(number)
        self._grow()
        return record

    def _grow(self) -> None:
        while not self.unfinished() and (stage := next(self.stages, None)) is not None:
            for choice, rung, repeat in stage:
                self._append(choice, rung, repeat)

    def _stages(self, choices: list[Choice]) -> Iterator[list[tuple[Choice, int, int]]]:
        """Yield groups of trials as (choice, rung, repeat). A group is asked for once those before it have ended."""
        for number, rung in enumerate(self.rungs):
            if number:
                kept = self.kept if number == len(self.rungs) - 1 else []
                others = [choice for choice in choices if choice not in kept]
                choices = [*kept, *halving.advance(others, rung.choices - len(kept))]
            begin = len(self.trials)
            yield [(choice, number, repeat) for choice in choices for repeat in range(rung.seeds)]
            choices = [group[0].choice for group in by_choice(self.trials[begin:])]
        other = [choice for choice in choices if choice != self.kept[0]][:1]
        pair = [choice for choice in choices if choice in (self.kept[0], *other)]
        if len(pair) == 2:
            yield [(pair[repeat % 2], number, 1 + repeat // 2) for repeat in range(rung.repeats)]

    def _append(self, choice: Choice, rung: int, repeat: int) -> None:
        number, share = len(self.trials), self.rungs[rung].share
        params = self.params.replace({"seed": (self.params.seed + repeat) % 2**31})
        with contextlib.suppress(UserError):  # its trial fails with this message
            params = params.replace(choice)
        values = {name: value for name, value in logged_params(params).items() if name not in FIXED_LENGTH}
        name = f"trial {number}: {describe(choice | ({'seed': params.seed} if repeat else {}))}"
        name += f" (rung {rung + 1})" if len(self.rungs) > 1 else ""
        # A trial that failed runs again, and may then change which choice a later number stands for.
        key = f"{self.search.key}-{number}-{fileio.digest([choice, share, repeat])}"
        tags = self.tags | {"rung": str(rung + 1)}
        record = Record(key, name, values | choice | {"tune.share": share}, tags, choice=choice)
        if self._path(number).exists():
            saved = Record(**fileio.read_json(self._path(number)))
            if saved.key == key and saved.status == "FINISHED":  # a failure's cause, such as a full disk, may be gone
                record = dataclasses.replace(saved, choice=choice)
        self.trials.append(record)

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.json"

    def _save(self, number: int) -> int:
        fileio.write_json(self._path(number), dataclasses.asdict(self.trials[number]))
        return number


def _plan(params: Params, kept: int) -> tuple[list[Rung], list[Choice]]:
    """Return the rungs, and the choices of the first."""
    tune, space = params.tune, read_space(params)
    if tune.search == "halving":
        rungs = halving.rungs(tune, MOST_CHOICES if tune.trials == "auto" else tune.trials, kept)
        if len(choices := candidates(params, space, rungs[0].choices)) < rungs[0].choices:
            rungs = halving.rungs(tune, len(choices), kept)
        return rungs, choices[: rungs[0].choices]
    share = tune.share or DEFAULT_SHARE
    afforded = min(max(int(tune.budget / share / tune.seeds + halving.SLACK), kept, 2), MOST_CHOICES)
    count = afforded if tune.trials == "auto" else tune.trials
    if tune.search == "asha":
        return [Rung(share, count)], [starting_values(params, space)]
    choices = candidates(params, space, count)
    return [Rung(share, len(choices), tune.seeds)], choices
