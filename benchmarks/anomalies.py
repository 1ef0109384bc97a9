"""How well `latentry score` finds defects on tiles and solar cells, and a class that a `folder` model never saw.

    anomalies.py tiles magnetic-tiles.zip
    anomalies.py solar elpv_dataset/data      # of the package elpv-dataset
    anomalies.py hands hand-signs.zip

Models are kept under --out, and whatever is not there yet is trained. Set OMP_NUM_THREADS=1 for one core's rates.
"""

import argparse
import random
import shutil
import time
from pathlib import Path

import numpy as np
import torch
from common import hardware
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

import latentry
from latentry.anomaly.scorer import LEVEL
from latentry.components.features import RESNET, Features
from latentry.metrics.pca import PCA
from latentry.metrics.ranking import PixelAuroc, auroc_values
from latentry.metrics.sampling import stderr

SIDE, BANK = 192, 15_000  # of nearest neighbours
SIGNS, PCA_SIZES = (2, 5, 8), (16, 64, 256)
# Short runs. The score uses no sampler, so none is fitted or judged.
SHORT = {"train.max_steps": 600, "selection.rule": "elbo", "model.sampler": "prior"}


def model(folder, source, recipe, params=None):
    if not folder.exists():
        latentry.fit(source, recipe, params).save(folder)
    return latentry.load(folder)


def unpacked(archive, folder):
    if not folder.exists():
        shutil.unpack_archive(archive, folder)
    return folder


def solar_cells(data, folder):
    """Split the cells that are rated 0 at random. The defects are those rated 1, and the ratings between are unused."""
    rated = [line.split()[:2] for line in (data / "labels.csv").read_text().splitlines()]
    good = [name for name, rating in rated if float(rating) == 0]
    random.Random(0).shuffle(good)
    splits = {"train/good": good[:900], "val/good": good[900:1100], "test/good": good[1100:]}
    for split, names in (splits | {"test/defective": [name for name, rating in rated if float(rating) == 1]}).items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        for name in names:
            shutil.copy(data / name, folder / split)
    return folder


class NearestNeighbours:
    """PatchCore's method without its coreset: ResNet-18's second and third stages, against random training patches."""

    def __init__(self, files):
        self.network = Features(RESNET, 4)
        each = -(-BANK // len(files))
        self.bank = torch.cat([one[torch.randperm(len(one))[:each]] for one in map(self.patches, files)])[:BANK]

    def patches(self, file):
        image = Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        maps = self.network(torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255)[2:]
        fine, coarse = (F.avg_pool2d(one, 3, 1, 1) for one in maps)
        return torch.cat([fine, F.interpolate(coarse, fine.shape[2:], mode="bilinear")], 1)[0].flatten(1).T

    def __call__(self, file):
        return torch.cdist(self.patches(file), self.bank).amin(1).view(SIDE // 8, -1).numpy()


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def result(name, folder, files, scores, maps, seconds):
    defective, pixels = np.array([file.parent.name != "good" for file in files]), PixelAuroc()
    for file, values in zip(files, maps, strict=True) if (folder / "ground_truth").exists() else ():
        masks = list((folder / "ground_truth" / file.parent.name).glob(f"{file.stem}[._]*"))
        size = Image.open(file).size
        mask = np.array(Image.open(masks[0]).convert("L")) > 127 if masks else np.zeros(size[::-1], bool)
        pixels.add(np.array(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR)), mask)
    area, over_pixels = auroc_values(np.array(scores), defective), "" if pixels.value is None else f"{pixels.value:.3f}"
    print(
        f"| {name} | {area.mean():.3f} ± {stderr(area):.3f} | {over_pixels} | {len(files) / seconds:.1f} |", flush=True
    )


@torch.no_grad()
def compare(vae, folder):
    table, seconds = timed(lambda: latentry.score(vae, folder / "test", maps=True))
    files = [folder / "test" / path for path in table.path]
    print("| | AUROC over images | Over pixels | Images a core-second |\n|---|--:|--:|--:|")
    result("`defects`", folder, files, table.anomaly, table["map"], seconds)
    neighbours = NearestNeighbours(sorted(folder.glob("train/good/*")))
    maps, seconds = timed(lambda: list(map(neighbours, files)))
    result("Nearest neighbours", folder, files, [one.max() for one in maps], maps, seconds)


def read(files, vae):
    images = [Image.open(file).convert("RGB").resize(vae.shape[:0:-1], Image.Resampling.BICUBIC) for file in files]
    return np.stack(images).transpose(0, 3, 1, 2)


def without_a_sign(folder, out):
    """Train without a sign, and look for it among the test images. PCA gets whichever size does best on them."""
    print(f"| Left out | `anomaly` | PCA's error | Others with `p_value` < {LEVEL} |\n|---|--:|--:|--:|")
    rows = []
    for sign in map(str, SIGNS):
        others = shutil.copytree(folder, out / f"hands-{sign}", ignore=shutil.ignore_patterns(sign), dirs_exist_ok=True)
        vae = model(out / f"without-{sign}", others, "folder", SHORT)
        table = latentry.score(vae, folder / "test")
        new, images = table.path.str.startswith(f"{sign}/"), read([folder / "test" / one for one in table.path], vae)
        train = read(sorted(others.glob("train/*/*")), vae)
        pca = max(roc_auc_score(new, -PCA(train, size).psnr(images)) for size in PCA_SIZES)
        rows.append((roc_auc_score(new, table.anomaly), pca, (table.p_value[~new] < LEVEL).mean()))
        print("| {} | {:.3f} | {:.3f} | {:.1%} |".format(sign, *rows[-1]), flush=True)
    print("| Mean | {:.3f} | {:.3f} | {:.1%} |".format(*np.mean(rows, 0)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=["tiles", "solar", "hands"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/anomalies"))
    options = parser.parse_args()
    torch.manual_seed(0)
    print(hardware())
    images = (solar_cells if options.name == "solar" else unpacked)(options.data, options.out / options.name)
    if options.name == "hands":
        without_a_sign(images, options.out)
    else:
        compare(model(options.out / f"{options.name}-model", images, "defects"), images)
