"""validate: write the manifest, and stop the pipeline if it fails a check."""

import pandas as pd

from latentry import fileio
from latentry.config.file import read_params
from latentry.console import progress, say
from latentry.data.catalogue import CATALOGUE
from latentry.data.expectations import NAMED_ROWS, Expected, run_suite
from latentry.data.fetched import Fetched
from latentry.data.manifest import build_manifest, leave_out_seen, write_manifest
from latentry.errors import UserError
from latentry.models.folder import read_trained_on
from latentry.project import paths
from latentry.project.parent import parent_folder
from latentry.tracking.parent import settle_parent


def run() -> None:
    params, fetched = read_params(paths.PARAMS), Fetched.open(paths.FETCHED)
    with progress("Looking for copies", total=len(fetched.rows), unit=" images") as bar:
        manifest = build_manifest(fetched, lambda share: bar.update(int(share * len(fetched.rows))))
    if params.train.init_from:
        settle_parent()
        leave_out_seen(manifest, read_trained_on(parent_folder(params)))
    write_manifest(manifest, fetched.paths(), paths.MANIFEST)

    known = CATALOGUE.get(params.data.source)
    channels, *sides = known.shape if known else (None, None, None)
    height, width = params.data.sides or sides
    shape = (params.data.channels or channels, height, width)
    expected = Expected(shape, sum(known.counts) if known else None, fetched.classes, fetched.published)
    outcomes = run_suite(manifest, expected, params.checks)

    left_out = manifest["status"][manifest["status"] != "ok"]
    named = {*left_out.index[:NAMED_ROWS], *(row for outcome in outcomes for row in outcome.rows)}
    names = {row: path for row, path in enumerate(fetched.paths()) if row in named}
    shown = [{"path": names[row], "status": _reason(manifest.loc[row])} for row in left_out.index[:NAMED_ROWS]]
    checks = [
        {"name": o.name, "passed": o.passed, "observed": o.observed, "paths": [names[row] for row in o.rows]}
        for o in outcomes
    ]
    fileio.write_json(paths.CHECKS, {"checks": checks, "left_out": shown, "left_out_count": len(left_out)})

    if shown:
        lines = "".join(f"\n  {row['path']}: {row['status']}" for row in shown)
        say(f"Left out {len(left_out):,}; {paths.MANIFEST} lists them all:{lines}")
    failures = [
        f"\n- {o.name}: {o.observed}. {o.fix}" + "".join(f"\n    row {row}: {names[row]}" for row in o.rows)
        for o in outcomes
        if not o.passed
    ]
    if failures:
        raise UserError(f"The images failed these checks (rows are those of {paths.MANIFEST}):{''.join(failures)}")
    say(f"{len(manifest) - len(left_out):,} images passed {len(outcomes)} checks.")


def _reason(row: pd.Series) -> str:
    return row["status"] if pd.isna(row["copy_of"]) else f"{row['status']}, {row['copy_of']}"
