"""Run in a project that has searched: what its trials cost, on the workers and on the driver."""

import dataclasses
import os
import tempfile
import time
from unittest import mock

from latentry import fileio
from latentry.project import paths
from latentry.record import Record
from latentry.tracking.runs import tracker

search, *trials = (Record(**record) for record in fileio.read_json(paths.TRIALS))
training, whole = search.results["seconds_training"], search.results["seconds"] * int(search.tags["cores"])
print(f"{len(trials)} trials took {whole:.0f} core-seconds, {training / whole:.1%} of them in updates.")
with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, DVC_ROOT=scratch), tracker("costs") as runs:
    runs.sync(search)
    start = time.process_time()
    for trial in trials:
        for epochs in range(len(trial.curves)):
            runs.sync(dataclasses.replace(trial, status="RUNNING", curves=trial.curves[:epochs]), search)
        runs.sync(trial, search)
    print(
        f"Logging one, epoch by epoch, takes the driver {(time.process_time() - start) / len(trials):.2f} core-seconds."
    )
