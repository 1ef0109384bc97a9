"""Write a table of anomaly scores, a page of the flagged images, and their maps."""

import csv
import re
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

import numpy as np

from latentry.anomaly.sources import Row, Scoring
from latentry.console import say
from latentry.data.fetched import inert, printable
from latentry.data.opening import open_images
from latentry.diffusion.denoiser import load_any
from latentry.errors import UserError
from latentry.fileio import new_result
from latentry.project.device import project_device
from latentry.reporting.strangest import write_strangest
from latentry.tracking.locate import registered, resolved
from latentry.training.devices import memory_advice

LONGEST_STEM = 60


def score(
    model: str,
    source: str,
    out: Path,
    reference: str | None,
    trust: bool,
    maps: Path | None,
    false_alarms: float,
) -> None:
    if out.suffix.lower() != ".csv":
        raise UserError(f"The scores are a CSV file, so --out must end in .csv, not {out.name}.")
    page = out.with_suffix(".html")
    with new_result(out, page) as draft, ExitStack() as stack, memory_advice():
        with resolved(model) as (folder, origin):
            vae = load_any(folder, trust).to(project_device())
        if origin and vae.trained_on is None:  # 0.2.0 kept the digests in the registry alone
            with registered(f"{origin['name']}/{origin['version']}") as (registry, version):
                vae.trained_on = registry.trained_on(version)
        normal = None if reference is None else open_images(reference, stack)
        scoring = Scoring(vae, open_images(source, stack), normal, false_alarms)
        maps_draft = maps and stack.enter_context(new_result(maps / "maps"))
        with (draft / out.name).open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow([*Row._fields, "map"] if maps else Row._fields)
            for number, one in enumerate(scoring.files()):
                cells = _cells(one.row)
                if maps_draft:
                    cells.append(_save_map(scoring.map_of(one), maps_draft, number, one.row.path))
                table.writerow(cells)
        write_strangest(scoring, f"Flagged images in {printable(Path(source).name or source)}", draft / page.name)
    wrote = f"Wrote {out}{f', the maps to {maps}' if maps else ''}, and the flagged images to {page}."
    say("\n".join([scoring.summary(), *scoring.results(), *scoring.notes(), wrote]))


def _cells(row: Row) -> list[str]:
    numbers = (row.neg_elbo, row.anomaly, row.p_value, row.coverage)
    *scores, coverage = (f"{number:.7g}" if row.status == "ok" else "" for number in numbers)
    return [inert(row.path, "./"), *scores, row.status, coverage]


def _save_map(values: np.ndarray | None, folder: Path, number: int, path: str) -> str:
    """Save a map and return its name. That starts with the row's number, since a source's paths can repeat or clash."""
    if values is None:
        return ""
    name = f"{number:06}-{re.sub(r'[^A-Za-z0-9_-]+', '_', PurePosixPath(path).stem)[:LONGEST_STEM]}.npy"
    np.save(folder / name, values)
    return name
