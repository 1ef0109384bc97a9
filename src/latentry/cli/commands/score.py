"""Write a table of anomaly scores, and a page of the strangest images."""

import csv
from contextlib import ExitStack
from pathlib import Path

from latentry.anomaly.sources import Row, Scoring
from latentry.console import say
from latentry.data.fetched import printable
from latentry.data.manifest import inert
from latentry.data.opening import open_images
from latentry.diffusion.denoiser import load_any
from latentry.errors import UserError
from latentry.fileio import new_result
from latentry.project.device import project_device
from latentry.reporting.strangest import write_strangest
from latentry.tracking.locate import registered, resolved
from latentry.training.devices import memory_advice


def score(model: str, source: str, out: Path, reference: str | None, trust: bool) -> None:
    if out.suffix.lower() != ".csv":
        raise UserError(f"The scores are a CSV file, so --out must end in .csv, not {out.name}.")
    page = out.with_suffix(".html")
    with new_result(out, page) as draft, ExitStack() as stack, memory_advice():
        with resolved(model) as (folder, origin):
            vae = load_any(folder, trust).to(project_device())
        if origin and vae.trained_on is None:  # 0.2.0 kept the digests in the registry alone
            with registered(f"{origin['name']}/{origin['version']}") as (registry, version):
                vae.trained_on = registry.trained_on(version)
        scoring = Scoring(vae, open_images(source, stack), None if reference is None else open_images(reference, stack))
        with (draft / out.name).open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            table.writerow(Row._fields)
            table.writerows(map(_cells, scoring))
        title = f"The strangest images in {printable(Path(source).name or source)}"
        write_strangest(scoring, title, draft / page.name)
    say("\n".join([scoring.summary(), *scoring.notes(), f"Wrote {out}, and the strangest images to {page}."]))


def _cells(row: Row) -> list[str]:
    numbers = [f"{number:.7g}" if row.status == "ok" else "" for number in (row.neg_elbo, row.anomaly, row.p_value)]
    return [inert(row.path, "./"), *numbers, row.status]
