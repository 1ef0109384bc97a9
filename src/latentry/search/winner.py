"""The search's winner, and the words that tell the user what it replaces."""

from typing import Any

from latentry import fileio
from latentry.config.schema import Params
from latentry.config.space import searched
from latentry.project import paths
from latentry.record import show


def read_winner(params: Params) -> dict[str, Any]:
    """Only the params that are still searched: one that was pinned since keeps its own value."""
    space = searched(params) if params.tune.trials else {}
    chosen = fileio.read_json(paths.need(paths.WINNER, "tune")) if space else {}
    return {name: value for name, value in chosen.items() if name in space}


def replacements(params: Params, winner: dict[str, Any]) -> str:
    given = params.flat()
    changed = [name for name, value in winner.items() if value != given.get(name)]
    if not changed:
        return ""
    listed = ", ".join(f"{name} {show(given.get(name, 'its default'))} -> {show(winner[name])}" for name in changed)
    return (
        f"The search replaced {listed}.\n"
        f"To pin one, take it out of the search (tune.space.{changed[0]}=null), or skip the search (tune.trials=0)."
    )
