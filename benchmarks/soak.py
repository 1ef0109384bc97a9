"""Kill a short `folder` pipeline at seeded random moments, and check that it always ends as an unbroken one does.

Each kill is Ctrl-C, SIGTERM or SIGKILL, to the whole process group, at a moment drawn within the stage that has its
turn. When a project gets to its end, it is checked and a new one begins.
"""

import argparse
import contextlib
import itertools
import os
import random
import signal
import subprocess
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from projects import read, run, scratch_project

from latentry.data.named import read_sample
from latentry.tracking import store

IMAGES, NAME = 150, "soak"
SETTINGS = ("model.width=8", "train.max_steps=100", "tune.trials=2", "evaluate.kid_images=20", f"registry.name={NAME}")
SETTINGS += ("train_2d.steps=300",)  # which `folder` leaves out
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
STAY = {"tune": 0.6, "train": 0.8}  # the chance that the next kill is aimed at the same stage; elsewhere, 0.15


def outcome():
    """All that must not depend on the kills."""
    with store.connect() as client:
        runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
        steps = {
            r.info.run_id: [m.step for m in client.get_metric_history(r.info.run_id, "epoch/train_kl")] for r in runs
        }
        return {
            "weights": [read(f"models/{name}/config.json")["weights_sha256"] for name in ("vae", "vae-2d")],
            "results": [Path("reports", name).read_text() for name in ("metrics.json", "search.csv", "curves.csv")],
            "runs": sorted((r.info.run_name, r.info.status, sorted(steps[r.info.run_id])) for r in runs),
            "versions": [version.tags["weights_sha256"] for version in client.search_model_versions()],
            "champion": client.get_model_version_by_alias(NAME, "champion").tags["weights_sha256"],
        }


def mend_dvc():
    """DVC rewrites this file in place, and refuses to run if a kill left it empty. The manual says to delete it."""
    lock = Path(".dvc/tmp/rwlock")
    if cut := lock.exists() and not lock.stat().st_size:
        lock.unlink()
    return cut


def repro():
    return subprocess.Popen(
        ["dvc", "repro"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def starts(dvc, seen):
    for line in dvc.stdout:
        seen.append(line)
        if line.startswith("Running stage"):
            yield line.split("'")[1]


def unbroken(project):
    """Its outcome, and how long each stage takes."""
    with project(), repro() as dvc:
        times = [(stage, time.monotonic()) for stage in starts(dvc, [])] + [("", time.monotonic())]
        return outcome(), {stage: end - start for (stage, start), (_, end) in itertools.pairwise(times)}


def kill(stages, delay_share, number, seconds):
    """In the first of `stages` that runs. Gives that stage, or None if the run ended first."""
    with repro() as dvc:
        seen = []
        stage = next((stage for stage in starts(dvc, seen) if stage in stages), None)
        with contextlib.suppress(subprocess.TimeoutExpired):
            if dvc.wait(delay_share * seconds.get(stage, 60)):
                raise SystemExit(f"dvc repro failed:\n{''.join(seen)}{dvc.stdout.read()}")
            return None
        family = psutil.Process(dvc.pid).children(recursive=True)
        os.killpg(dvc.pid, number)
        dvc.communicate(timeout=60)
    deadline = time.monotonic() + 20
    while left := [process for process in family if running(process)]:
        if time.monotonic() > deadline:
            raise SystemExit(f"After {number.name} in {stage}, these outlived the run: {left}")
        time.sleep(0.1)
    return stage


def running(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def main(kills, seed, source):
    np.save(source, read_sample()[0][1][:IMAGES])
    project = partial(scratch_project, f"data.source={source}", *SETTINGS, recipe="folder")
    rng, done, projects, mended = random.Random(seed), Counter(), 0, 0
    expected, seconds = unbroken(project)
    while done.total() < kills:
        with project():
            ahead = list(seconds)
            while ahead and done.total() < kills:
                if stage := kill(ahead, rng.random(), number := rng.choice(SIGNALS), seconds):
                    done[stage] += 1
                    mended += mend_dvc()
                    print(f"{done.total()}: {number.name} in {stage}", flush=True)
                ahead = ahead[ahead.index(stage) + (rng.random() > STAY.get(stage, 0.15)) :] if stage else []
            run("dvc", "repro")
            if differences := {
                key: (value, expected[key]) for key, value in outcome().items() if value != expected[key]
            }:
                raise SystemExit(f"A project ended differently: {differences}")
            projects += 1
    print(f"{kills} kills in {projects} projects, each of which ended as the unbroken one did. By stage: {dict(done)}")
    print(f"{mended} of the kills left DVC's own lock file empty, and it had to be deleted.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), source=Path(scratch, "digits.npy"))
