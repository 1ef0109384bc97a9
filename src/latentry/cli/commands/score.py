"""The `score` command."""

import csv
import re
from contextlib import ExitStack
from pathlib import Path

from latentry.anomaly.sources import Row, Scoring
from latentry.console import say
from latentry.data.fetched import printable
from latentry.data.manifest import inert
from latentry.data.opening import open_images
from latentry.errors import UserError
from latentry.models.saved import load_vae
from latentry.project.device import project_device
from latentry.project.outputs import new_files
from latentry.reporting.strangest import MARK, write_strangest
from latentry.tracking.locate import registered, resolved
from latentry.training.devices import memory_advice

HEADER = ",".join(Row._fields) + "\n"


def score(model: str, source: str, out: Path, reference: str | None, trust: bool) -> None:
    if out.suffix.lower() != ".csv":
        raise UserError(f"The scores are a CSV file, so --out must end in .csv, not {out.name}.")
    page = out.with_suffix(".html")
    _require_own(out, re.escape(HEADER))
    _require_own(page, f"(?s).*{MARK}")
    with resolved(model) as (folder, origin):
        vae = load_vae(folder, trust).to(project_device())
    if origin and vae.trained_on is None:  # 0.2.0 kept the digests in the registry alone
        with registered(f"{origin['name']}/{origin['version']}") as (registry, version):
            vae.trained_on = registry.trained_on(version)
    with ExitStack() as stack, memory_advice():
        scoring = Scoring(vae, open_images(source, stack), None if reference is None else open_images(reference, stack))
        with new_files(out.parent, frozenset({out.name, page.name})) as draft:
            with (draft / out.name).open("w", encoding="utf-8", newline="") as file:
                file.write(HEADER)
                csv.writer(file, lineterminator="\n").writerows(map(_cells, scoring))
            write_strangest(
                scoring, f"The strangest images in {printable(Path(source).name or source)}", draft / page.name
            )
    say("\n".join([scoring.summary(), *scoring.notes(), f"Wrote {out}, and the strangest images to {page}."]))


def _cells(row: Row) -> list[str]:
    numbers = [f"{number:.7g}" if row.status == "ok" else "" for number in (row.neg_elbo, row.anomaly, row.p_value)]
    return [inert(row.path, "./"), *numbers, row.status]


def _require_own(path: Path, start: str) -> None:
    """An earlier result may be replaced. Any other file may not, such as one to which the user added a column."""
    if path.exists():
        with path.open("rb") as file:
            if not re.match(start.encode(), file.read(1 << 16)):
                raise UserError(f"{path} exists and is not a file that `latentry score` wrote. Give another --out.")
