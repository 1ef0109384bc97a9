"""The `validate` stage writes the manifest, and stops the pipeline if it fails a check."""

import pandas as pd

from latentry import fileio
from latentry.config.file import read_params
from latentry.console import progress, say
from latentry.data.checks import NAMED_ROWS, Expected, report_failures, run_checks
from latentry.data.expectations import expectation_runner
from latentry.data.fetched import Fetched
from latentry.data.manifest import build_manifest, leave_out, write_manifest
from latentry.data.seen import seen_in_training
from latentry.models.folder import read_config, read_trained_on
from latentry.project import paths
from latentry.project.inputs import parent_folder
from latentry.tracking.parent import settle_parent


def run() -> None:
    paths.need(paths.FETCHED / "about.json", "fetch")
    params, fetched = read_params(paths.PARAMS), Fetched.open(paths.FETCHED)
    with progress("Looking for copies", total=len(fetched.rows), unit=" images") as bar:
        manifest = build_manifest(fetched, lambda share: bar.update(int(share * len(fetched.rows))))
    if params.train.init_from:
        settle_parent()
        parent = parent_folder(params)
        leave_out(manifest, seen_in_training(fetched.columns(), read_trained_on(parent), read_config(parent)))
    write_manifest(manifest, fetched.paths(), paths.MANIFEST)
    results = run_checks(manifest, Expected.of(fetched, params), params.checks, expectation_runner())

    left_out = manifest.index[manifest["status"] != "ok"]
    names = fetched.paths_of([*left_out[:NAMED_ROWS], *(row for result in results for row in result.rows)])
    shown = [{"path": names[row], "status": _reason(manifest.loc[row])} for row in left_out[:NAMED_ROWS]]
    checks = [
        {"name": one.name, "passed": one.passed, "observed": one.observed, "paths": [names[row] for row in one.rows]}
        for one in results
    ]
    fileio.write_json(paths.CHECKS, {"checks": checks, "left_out": shown, "left_out_count": len(left_out)})

    if shown:
        lines = "".join(f"\n  {row['path']}: {row['status']}" for row in shown)
        say(f"Left out {len(left_out):,}; {paths.MANIFEST} lists them all:{lines}")
    report_failures(results, fetched)
    say(f"{len(manifest) - len(left_out):,} images passed {sum(result.passed for result in results)} checks.")


def _reason(row: pd.Series) -> str:
    return row["status"] if pd.isna(row["copy_of"]) else f"{row['status']}, {row['copy_of']}"
