"""`make added_image`: `dvc repro prepare` on a folder of JPEGs of 256 pixels, first and after one is added.

Each image is smooth random colour with grain, and about as large on disk as a photograph. A first argument sets their
number. At the end, everything is made again from nothing, and must be the same to the byte.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from projects import run, scratch_project

from latentry.fileio import file_digest

COUNT, SIDE = int(sys.argv[1]) if sys.argv[1:] else 30_000, 256
rng = np.random.default_rng(0)
GRAIN = rng.integers(0, 24, (SIDE, SIDE, 3), np.uint8)


def add_image(path):
    smooth = Image.fromarray(rng.integers(0, 232, (8, 8, 3), np.uint8)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    Image.fromarray(np.asarray(smooth) + GRAIN).save(path, quality=90)


def repro():
    """Seconds on the clock, and of CPU time in all of its processes."""
    before, seconds, after = os.times(), run("dvc", "repro", "prepare"), os.times()
    return np.array([seconds, sum(after[2:4]) - sum(before[2:4])])


def results():
    return {file: file_digest(file) for file in [*Path("data").rglob("*.*"), Path("reports/checks.json")]}


with tempfile.TemporaryDirectory() as source:
    for number in range(COUNT):
        add_image(Path(source, f"{number:06}.jpg"))
    with scratch_project(f"data.source={source}", recipe="ladder"):
        first = repro()
        add_image(Path(source, f"{COUNT // 2:06}-new.jpg"))
        second, kept = repro(), results()
        print(f"| {COUNT:,} JPEGs | Wall | CPU |\n|---|--:|--:|")
        print("| The first run | {:.1f} s | {:.1f} s |".format(*first))
        print("| After one is added | {:.1f} s | {:.1f} s |".format(*second))
        print("| Its share of the first | {:.0%} | {:.0%} |".format(*second / first), flush=True)
        for folder in (".checkpoints", "data/fetched", "data/prepared"):
            shutil.rmtree(folder)
        for stage in ("fetch", "validate", "prepare"):
            run("latentry", stage)
        if results() != kept:
            raise SystemExit("A run from nothing gave other files.")
