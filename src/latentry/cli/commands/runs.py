"""The commands that look at or change the store: runs, promote and ui."""

import math
import socket
from typing import Any

from latentry import fileio
from latentry.config.file import read_params
from latentry.console import say
from latentry.data.prepared import settle_pixels
from latentry.errors import UserError
from latentry.evaluation.selection import Rule
from latentry.project import paths
from latentry.project.inputs import read_inputs
from latentry.tracking import promotion, store
from latentry.tracking.listing import list_runs
from latentry.tracking.registry import Registry, parse_name
from latentry.tracking.store_address import address

COLUMNS = {"neg_elbo": "-ELBO", "reconstruction": "recon", "kl": "KL", "active_units": "active"}


def runs(experiment: str | None, trials: bool, limit: int) -> None:
    folder = paths.pipeline_folder()
    params = settle_pixels(read_params(folder / paths.PARAMS), None)
    if params.data.pixels == "auto" and not experiment:
        params, _ = read_inputs(folder)
    with store.connect() as client:
        rows = list_runs(client, experiment or params.experiment, trials)
    metrics = folder / paths.METRICS
    rule = Rule(**fileio.read_json(metrics)["selection"]) if metrics.exists() and not experiment else Rule()
    groups: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for row in {fileio.digest(row): row for row in rows}.values():  # a run that was repeated exactly shows once
        groups.setdefault((row["data"], row["measure"]), []).append(row)
    say(f"{experiment or params.experiment}, in nats per validation image, by {rule}.")
    for (data, measure), group in groups.items():
        group.sort(key=lambda row: rule.score(row) if "kl" in row else math.inf)
        say(
            f"\nOn the images with fingerprint {data}, as a probability {measure}"
            + (" (other tables do not compare)" if len(groups) > 1 else "")
        )
        table = [["run", *COLUMNS.values(), "registered"]]
        for row in group[:limit]:
            cells = [f"{row[key]:.{0 if key == 'active_units' else 2}f}" if key in row else "-" for key in COLUMNS]
            table.append([row["name"], *cells, row["version"] or row["status"].lower().replace("finished", "")])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for name, *cells, last in table:
            say("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), last]).rstrip())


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


def ui(port: int) -> None:
    if (place := address()).database is None:
        say(f"Your runs are on a server, which has its own UI: {place.uri}")
        return
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise UserError(f"Port {port} is in use. Choose another with --port.")
    with store.connect():
        say(f"Starting the MLflow UI at http://127.0.0.1:{port} (about ten seconds). Ctrl-C stops it.")
        store.serve_ui(place.database, port)
