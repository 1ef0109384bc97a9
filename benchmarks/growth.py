"""Time and memory of each stage of a short `folder` pipeline, at 60,000 and at 600,000 images. Linux only.

The images are the packaged digits, shifted so that all differ. Memory is the peak of the anonymous pages
of a stage's processes, Ray's included: the mapped files are page cache, which the system takes back at need.
"""

import contextlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from projects import scratch_project

from latentry.data.named import read_sample
from latentry.data.npy import npy_writer

STAGES = ("fetch", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "report", "register")
SETTINGS = ("train.max_steps=100", "tune.trials=2", "evaluate.nll_samples=2")


def write_images(path, count):
    digits = read_sample()[0][1]
    with npy_writer(path, np.uint8, (count, 1, 28, 28)) as add:
        for copy in range(count // len(digits)):
            add(np.roll(digits, (copy // 8 - 4, copy % 8 - 4), (2, 3)))


def anonymous_bytes(process):
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            memory = member.memory_info()
            total += memory.rss - memory.shared
    return total


def measure(stage):
    start, peak = time.perf_counter(), 0
    with psutil.Popen(["latentry", stage], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, anonymous_bytes(process))
            time.sleep(0.03)
    if process.returncode:
        raise SystemExit(f"latentry {stage} failed.")
    print(stage, result := f"{time.perf_counter() - start:.0f} s, {peak / 1e6:,.0f} MB", file=sys.stderr)
    return result


if __name__ == "__main__":
    columns = []
    for count in (60_000, 600_000):
        with tempfile.TemporaryDirectory() as scratch:
            write_images(source := Path(scratch, "digits.npy"), count)
            with scratch_project(f"data.source={source}", *SETTINGS, recipe="folder"):
                columns.append({stage: measure(stage) for stage in STAGES})
    print("| Stage | 60,000 images | 600,000 images |\n|---|--:|--:|")
    for name in columns[0]:
        print(f"| {name} | {columns[0][name]} | {columns[1][name]} |")
