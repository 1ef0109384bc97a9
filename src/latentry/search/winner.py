"""Read what a search left: its winner, its records and its summary."""

from typing import Any

from latentry import fileio
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.project import paths
from latentry.record import Record, show


def read_winner(params: Params) -> dict[str, Any]:
    """Return the winner's values of the params that are still searched. One that was pinned since keeps its own."""
    space = searched(params)
    chosen = fileio.read_json(paths.need(paths.WINNER, "tune")) if space else {}
    return {name: value for name, value in chosen.items() if name in space}


def read_records() -> list[Record]:
    """Return the search's record and then its trials', or none if there was no search."""
    return [Record(**record) for record in fileio.read_json(paths.TRIALS)] if paths.TRIALS.exists() else []


def summary() -> str:
    """Say what the search cost and what it gained, if there was one."""
    return "".join(search.tags["summary"] for search in read_records()[:1])


def seed_noise(metric: str) -> dict[str, Any]:
    """Return the entry for metrics.json, if the search ran its winner at full length with several seeds."""
    results = next((search.results for search in read_records()), {})
    if "seed_std" not in results:
        return {}
    return {"seed_noise": {"metric": metric, "std": results["seed_std"], "seeds": results["seeds"]}}


def replacements(params: Params, winner: dict[str, Any]) -> str:
    """Tell the user which of their values the winner replaces."""
    given = params.flat()
    changed = [name for name, value in winner.items() if value != given.get(name)]
    if not changed:
        return ""
    listed = ", ".join(f"{name} {show(given.get(name, 'its default'))} -> {show(winner[name])}" for name in changed)
    return f"The search replaced {listed}.\nTo pin one, give it a single value. tune.trials=0 skips the search."
