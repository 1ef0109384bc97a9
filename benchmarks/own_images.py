"""`make own-images DATA=FOLDER`: the `ladder` recipe, with nothing set but the source, on four sets of images.

FOLDER holds cifar10-lossless-5k.npz, photos/ and frey-faces.npz. Fashion-MNIST comes from its archives. Each set gets a
project under --out, whose report is worth opening. A project that is already there is not trained again.
"""

import argparse
import json
import resource
import subprocess
import time
from pathlib import Path

import numpy as np

from latentry.data.catalogue import IDX_FILES
from latentry.data.named import read_idx

SOURCES = {
    "cifar": "cifar10-lossless-5k.npz",
    "photos": "photos",
    "fashion": "fashion-10k.npy",
    "frey": "frey-faces.npz",
}


def source_of(name, options):
    if name != "fashion":
        return options.data / SOURCES[name]
    _, images, _ = read_idx([options.fashion / f"{file}.gz" for file in IDX_FILES[:2]])[0]
    np.save(path := options.out / SOURCES[name], images[:10_000])
    return path


def core_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def row(name, options):
    folder = options.out / name
    if not (cost := folder / "cost.json").exists():
        if not folder.exists():
            setting = f"data.source={source_of(name, options).resolve()}"
            subprocess.run(["latentry", "init", folder, "--recipe", "ladder", "--set", setting], check=True)
        start, before = time.perf_counter(), core_seconds()
        subprocess.run(["dvc", "repro"], cwd=folder, check=True)
        cost.write_text(json.dumps([(core_seconds() - before) / 60, (time.perf_counter() - start) / 60]))
    metrics = json.loads((folder / "reports/metrics.json").read_text())
    test, baselines = metrics["test"], metrics["baselines"]
    codecs = [baselines[codec]["test_bits_per_dim"] for codec in ("webp", "png")]
    cells = [f"{bits:.2f}" for bits in (test["bits_per_dim"], *codecs)]
    cells += [f"{1 - test['bits_per_dim'] / codecs[0]:.1%}", f"{test['psnr']:.1f} dB", f"{test['images']:,}"]
    return f"| {SOURCES[name]} | {' | '.join(cells)} | " + "{:.1f} | {:.1f} |".format(*json.loads(cost.read_text()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=SOURCES, default=list(SOURCES))
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="its archives")
    parser.add_argument("--out", type=Path, default=Path("build/own-images"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows = [row(name, options) for name in options.only]
    print(
        "\n| Images | Bits per dimension | WebP | PNG | Fewer than WebP | PSNR | Test images | Core-minutes | Minutes |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|", *rows, sep="\n")
