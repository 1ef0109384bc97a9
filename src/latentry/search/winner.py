"""The search's winner, and the words that tell the user what it replaces."""

from typing import Any

from latentry import fileio
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.project import paths
from latentry.record import Record, show


def read_winner(params: Params) -> dict[str, Any]:
    """Only the params that are still searched: one that was pinned since keeps its own value."""
    space = searched(params) if params.tune.trials else {}
    chosen = fileio.read_json(paths.need(paths.WINNER, "tune")) if space else {}
    return {name: value for name, value in chosen.items() if name in space}


def read_records() -> list[Record]:
    """The search's own and then its trials', or none if there was no search."""
    return [Record(**record) for record in fileio.read_json(paths.TRIALS)] if paths.TRIALS.exists() else []


def summary() -> str:
    """What the search cost and what it gained. Release 0.2.0 did not record it."""
    return "".join(search.tags.get("summary", "") for search in read_records()[:1])


def seed_noise(metric: str) -> dict[str, Any]:
    """The entry for metrics.json, if the search ran its winner at full length with several seeds."""
    results = next((search.results for search in read_records()), {})
    if "seed_std" not in results:
        return {}
    return {"seed_noise": {"metric": metric, "std": results["seed_std"], "seeds": results["seeds"]}}


def replacements(params: Params, winner: dict[str, Any]) -> str:
    given = params.flat()
    changed = [name for name, value in winner.items() if value != given.get(name)]
    if not changed:
        return ""
    listed = ", ".join(f"{name} {show(given.get(name, 'its default'))} -> {show(winner[name])}" for name in changed)
    return (
        f"The search replaced {listed}.\n"
        "To pin one, give it a single value (and null, if tune.space names it). tune.trials=0 skips the search."
    )
