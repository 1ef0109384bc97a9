"""Time and memory from a folder, Parquet and tar to `prepare`, and Parquet's speed beside `datasets`. Linux only.

The images are the packaged digits, shifted so that all differ, as colour PNG files of 28 x 28. Each stage runs with
its data segment limited to 1.5 GB. Memory is the peak of the anonymous pages of all of a stage's processes.
The readers of Parquet are timed on the largest of those sets, and on digits enlarged to JPEG files of 256 x 256.
"""

import argparse
import contextlib
import io
import itertools
import os
import resource
import subprocess
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import psutil
from PIL import Image
from projects import scratch_project

from latentry.config.schema import Data
from latentry.data.named import read_sample
from latentry.data.opening import fetch, open_source

CAP = 1_500_000_000
SHARD = 20_000
JPEGS = 5000
FEATURES = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(10)})


def examples(count):
    _, digits, labels = read_sample()[0]
    for number in range(count):
        copy, row = divmod(number, len(digits))
        digit = np.roll(digits[row, 0], (copy // 5 * 3 - 4, copy % 5 * 3 - 6), (0, 1))
        Image.fromarray(np.dstack([digit, digit // 2, 255 - digit])).save(file := io.BytesIO(), "PNG", compress_level=1)
        yield f"{number:06}", file.getvalue(), int(labels[row])


def write_sources(home, count):
    for name in ("parquet", "tar", *(f"folder/{label}" for label in range(10))):
        (home / name).mkdir(parents=True)
    stream = examples(count)
    while shard := list(itertools.islice(stream, SHARD)):
        names, images, labels = map(list, zip(*shard, strict=True))
        table = datasets.Dataset.from_dict({"image": images, "label": labels}, FEATURES)
        table.to_parquet(home / f"parquet/{names[0]}.parquet")
        with tarfile.open(home / f"tar/{names[0]}.tar", "w") as archive:
            for name, image, label in shard:
                (home / f"folder/{label}/{name}.png").write_bytes(image)
                for ending, content in (("png", image), ("cls", b"%d" % label)):
                    (member := tarfile.TarInfo(f"{name}.{ending}")).size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def write_jpegs(folder):
    images = []
    for _, image, _ in examples(JPEGS):
        Image.open(io.BytesIO(image)).resize((256, 256)).save(file := io.BytesIO(), "JPEG", quality=90)
        images.append(file.getvalue())
    datasets.Dataset.from_dict({"image": images, "label": [0] * JPEGS}, FEATURES).to_parquet(folder / "0.parquet")


def processor_seconds():
    return sum(os.times()[:4])


def timed(work):
    """Return the seconds that `work` takes on the clock, and those of all processes on all cores."""
    start, used = time.perf_counter(), processor_seconds()
    work()
    return time.perf_counter() - start, processor_seconds() - used


def to_prepare(source):
    peak = 0

    def stages():
        nonlocal peak
        for stage in ("fetch", "validate", "prepare"):
            with psutil.Popen(["latentry", stage], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                process.rlimit(resource.RLIMIT_DATA, (CAP, CAP))
                while process.poll() is None:
                    with contextlib.suppress(psutil.Error):
                        members = [one.memory_info() for one in (process, *process.children(recursive=True))]
                        peak = max(peak, sum(memory.rss - memory.shared for memory in members))
                    time.sleep(0.2)
            if process.returncode:
                raise SystemExit(f"latentry {stage} failed on {source}.")

    with scratch_project(f"data.source={source}"):
        clock, cores = timed(stages)
    return f"{clock:.0f} s ({cores:.0f} core-s), {peak / 1e6:,.0f} MB"


def with_latentry(source, scratch, size):
    with contextlib.ExitStack() as stack, contextlib.redirect_stdout(io.StringIO()):
        fetch(open_source(str(source), stack), Data(size=size), scratch)


def loaded(source, scratch):
    return datasets.Dataset.from_parquet(sorted(map(str, source.iterdir())), cache_dir=scratch)


def with_map(source, scratch, size):
    loaded(source, scratch).map(lambda row: {"image": row["image"].resize((size, size))})


def with_loop(source, scratch, size):
    np.save(scratch / "images.npy", [np.asarray(row["image"].resize((size, size))) for row in loaded(source, scratch)])


def compare(source, count, kind, size):
    readers = {"latentry": with_latentry, "`datasets`, with `map`": with_map, "`datasets`, in a loop": with_loop}
    print(f"\n| {count:,} {kind} files, resized to {size} | Images a second | A core-second |\n|---|--:|--:|")
    for name, read in readers.items():
        with tempfile.TemporaryDirectory() as scratch:
            clock, cores = timed(partial(read, source, Path(scratch), size))
        print(f"| {name} | {count / clock:,.0f} | {count / cores:,.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000], help="in ascending order")
    counts = parser.parse_args().counts
    datasets.disable_progress_bars()
    print(f"{len(os.sched_getaffinity(0))} cores\n\n| Images | Folder | Parquet | Tar |\n|--:|--:|--:|--:|")
    for count in counts:
        with tempfile.TemporaryDirectory() as home:
            write_sources(Path(home), count)
            cells = [to_prepare(Path(home, kind)) for kind in ("folder", "parquet", "tar")]
            print(f"| {count:,} | {' | '.join(cells)} |", flush=True)
            if count == counts[-1]:
                compare(Path(home, "parquet"), count, "PNG", 16)
    with tempfile.TemporaryDirectory() as home:
        write_jpegs(Path(home))
        compare(Path(home), JPEGS, "JPEG", 64)
