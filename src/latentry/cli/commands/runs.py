"""Run the commands that look at or change the store: runs, promote and ui."""

import math
import re
import socket
from contextlib import suppress
from typing import Any

from latentry import fileio
from latentry.config.file import read_params
from latentry.config.schema import Params
from latentry.console import say
from latentry.data.prepared import resolve_pixels
from latentry.errors import UserError
from latentry.evaluation.selection import Rule
from latentry.project import paths
from latentry.project.inputs import read_inputs
from latentry.record import short_names
from latentry.tracking import promotion, store
from latentry.tracking.cards import write_overview
from latentry.tracking.differences import varying
from latentry.tracking.listing import list_runs
from latentry.tracking.registry import CHAMPION, Registry, parse_name
from latentry.tracking.store_address import address
from latentry.tracking.views import EXPERIMENTS_PAGE, KEEP_VIEW, runs_page

COLUMNS = {"neg_elbo": "-ELBO", "reconstruction": "recon", "kl": "KL", "active_units": "active"}


def runs(experiment: str | None, trials: bool, limit: int) -> None:
    name, rule = experiment or _params().experiment, Rule()
    with store.connect() as client:
        rows = list_runs(client, name, trials)
    if not experiment and (metrics := paths.pipeline_folder() / paths.METRICS).exists():
        rule = Rule(**fileio.read_json(metrics)["selection"])
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for row in {fileio.digest(row): row for row in rows}.values():  # a run that was repeated exactly shows once
        groups.setdefault((row["data"], row["measure"]), []).append(row)
    say(f"{name}, by the {rule}. -ELBO, recon and KL are in nats per validation image.")
    if trials:
        say("A trial's score compares only with those of other trials of its length.")
    for (data, measure), group in groups.items():
        group.sort(key=lambda row: rule.score(row["metrics"]) if "kl" in row["metrics"] else math.inf)
        say(
            f"\nOn the images with fingerprint {data}, as a probability {measure}"
            + (" (other tables do not compare)" if len(groups) > 1 else "")
        )
        shown = [row for place, row in enumerate(group) if place < limit or f"@{CHAMPION}" in row["version"].split()]
        table = _table(shown, rule, trials)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for name, *cells, last in table:
            say("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), last]).rstrip())
        if len(shown) < len(group):
            say(f"{len(group) - len(shown):,} more: raise --limit to see them.")


def _table(rows: list[dict[str, Any]], rule: Rule, trials: bool) -> list[list[str]]:
    """Lay out the runs with a column for each param that varies and, beside trials, one for their length."""
    params = varying([row["params"] for row in rows])
    metrics = ({} if rule.metric in COLUMNS else {rule.metric: rule.metric}) | COLUMNS
    origins = [key for key in ("user", "experiment") if any(row[key] for row in rows)]
    table = [
        ["run", *origins, *short_names(params), *(["epochs run"] if trials else []), *metrics.values(), "registered"]
    ]
    for row in rows:
        cells = [row[key] or "-" for key in origins] + [_short(row["params"].get(name, "-")) for name in params]
        if trials:
            cells.append("-" if row["epochs"] is None else f"{row['epochs']:g}")
        for key in metrics:
            style = ".0f" if key == "active_units" else ".2f" if key in COLUMNS else ".4g"
            cells.append(format(row["metrics"][key], style) if key in row["metrics"] else "-")
        table.append([row["name"], *cells, row["version"] or row["status"].lower().replace("finished", "")])
    return table


def _short(value: str) -> str:
    """Write a param that MLflow holds as params.yaml would have it."""
    if re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", value):
        return f"{float(value):.4g}"
    return {"None": "null", "True": "true", "False": "false"}.get(value, value)


def promote(model: str, alias: str, force: bool, rollback: bool) -> None:
    name, which = parse_name(model)
    if not rollback and model.removeprefix("models:/") == name:
        raise UserError(f"Say which version to promote, as in {name}/3, or add --rollback.")
    with store.connect() as client, store.lock():
        registry = Registry(client, name)
        if rollback:
            say(promotion.roll_back(registry, which if "@" in model else alias))
        else:
            say(promotion.promote(registry, which, alias, force))
        write_overview(registry)


def ui(port: int) -> None:
    if (place := address()).database is None:
        page = EXPERIMENTS_PAGE
        with suppress(UserError), store.connect() as client:
            page = runs_page(client, _experiment())
        say(f"Your runs are on a server, which has its own UI: {place.uri.rstrip('/')}{page}\n{KEEP_VIEW}")
        return
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise UserError(f"Port {port} is in use. Choose another with --port.")
    with store.connect() as client:
        page = runs_page(client, _experiment())
        say("Starting the MLflow UI, which takes about ten seconds. Ctrl-C stops it.")
        store.serve_ui(place.database, port, lambda: say(f"http://127.0.0.1:{port}{page}\n{KEEP_VIEW}"))


def _experiment() -> str | None:
    """Name the experiment of the nearest params.yaml, if it can be told."""
    with suppress(UserError):
        return _params().experiment
    return None


def _params() -> Params:
    folder = paths.pipeline_folder()
    params = resolve_pixels(read_params(folder / paths.PARAMS), None)
    return read_inputs(folder)[0] if params.data.pixels == "auto" else params
