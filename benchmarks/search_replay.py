"""Take a search to its end with results from elsewhere, so that the product's own code makes every decision."""

import tempfile
from pathlib import Path

from latentry.evaluation.selection import Rule
from latentry.record import Record
from latentry.search.history import TrialHistory
from latentry.search.outcome import decide


def replay(params, results, rule=None):
    """Return the trials and the outcome. `results(choice, share, seed)` gives a trial's validation metrics."""
    rule = rule or Rule()
    with tempfile.TemporaryDirectory() as folder:
        history = TrialHistory(params, Path(folder), Record("replay", "", {}, {}))
        while waiting := history.unfinished():
            trial = history.trials[waiting[-1]]
            found = results(trial.choice, trial.params["tune.share"], trial.params["seed"])
            epoch = {f"validation_{name}": value for name, value in found.items()}
            trial.curves = [epoch | {"progress": 1, "settled": True, "score": rule.score(found)}]
            trial.curves[0]["group_means"] = trial.curves[0].pop("validation_group_means", [])
            history.close(waiting[-1])
    return history.trials, decide(history.trials, rule)
