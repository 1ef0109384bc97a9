"""A search's trials, kept on disk as they finish, so that an interrupted search carries on."""

import contextlib
import dataclasses
import math
import statistics
from pathlib import Path
from typing import Any

from latentry import fileio
from latentry.config.schema import Params
from latentry.config.space import read_space, starting_values
from latentry.errors import UserError
from latentry.record import Record, logged_params, run_name
from latentry.search.candidates import Choice, candidates

METRICS = ("neg_elbo", "reconstruction", "kl", "active_units")


class TrialHistory:
    def __init__(self, params: Params, folder: Path, search: Record) -> None:
        self.params, self.folder, self.search = params, folder, search
        self.tags = search.tags | {"stage": "trial"}
        space = read_space(params)
        self.trials: list[Record] = []
        adaptive = params.tune.search == "asha"
        for choice in [starting_values(params, space)] if adaptive else candidates(params, space):
            for repeat in range(params.tune.seeds):
                self.trials.append(self._record(choice, repeat))
        self.size = params.tune.trials if adaptive else len(self.trials)
        for number in range(self.size):
            if (saved := self._path(number)).exists():
                record = Record(**fileio.read_json(saved))
                if record.status == "FAILED":  # its cause, such as a full disk, may have been mended since
                    record = dataclasses.replace(record, status="RUNNING", tags=self.tags.copy(), curves=[])
                self.trials[number : number + 1] = [record]

    @property
    def left(self) -> int:
        return self.size - len(self.trials) + len(self.unfinished())

    @property
    def done(self) -> float:
        """Trials finished, with running ones in part."""
        running = [self.trials[number].curves for number in self.unfinished()]
        return len(self.trials) - len(running) + sum(curves[-1]["progress"] for curves in running if curves)

    def unfinished(self) -> list[int]:
        return [number for number, record in enumerate(self.trials) if record.status == "RUNNING"]

    def changes(self, number: int) -> dict[str, Any]:
        record = self.trials[number]
        return record.choice | {"seed": record.params["seed"]}

    def add(self, choice: Choice) -> int:
        self.trials.append(self._record(choice, 0))
        return self._save(len(self.trials) - 1)

    def close(self, number: int) -> Record:
        """Its results are those of its best epoch after the warm-up."""
        record = self.trials[number]
        if "error" in record.tags:
            record.status = "FAILED"
        else:
            best = min((epoch for epoch in record.curves[::-1] if epoch["settled"]), key=lambda epoch: epoch["score"])
            record.results |= {key: value for key, value in best.items() if key.startswith(("score", "validation_"))}
            record.status = "FINISHED"
            record.tags["stopped_early"] = str(record.curves[-1]["progress"] < 1).lower()
        self._save(number)
        return record

    def winner(self) -> Record:
        """The first trial of the choice with the best mean score over its seeds. A tie goes to the earlier one."""
        seeds = self.params.tune.seeds
        groups = [self.trials[start : start + seeds] for start in range(0, len(self.trials), seeds)]
        best = min(groups, key=lambda group: statistics.fmean(r.results.get("score", math.inf) for r in group))
        if any(record.status != "FINISHED" for record in best):
            cause = next(record.tags["error"] for record in self.trials if "error" in record.tags)
            raise UserError(f"Every choice that the search tried failed. The first: {cause}")
        return best[0]

    def _record(self, choice: Choice, repeat: int) -> Record:
        number = len(self.trials)
        params = self.params.replace({"seed": (self.params.seed + repeat) % 2**31})
        with contextlib.suppress(UserError):  # its trial fails with this message
            params = params.replace(choice)
        values = logged_params(params) | choice | {"tune.share": params.tune.share}
        name = f"trial {number}: {run_name(values, choice)}"
        return Record(f"{self.search.key}-{number}", name, values, self.tags.copy(), choice=choice)

    def _path(self, number: int) -> Path:
        return self.folder / f"{number}.json"

    def _save(self, number: int) -> int:
        fileio.write_json(self._path(number), dataclasses.asdict(self.trials[number]))
        return number
