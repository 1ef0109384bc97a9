"""`make anomalies DATA=FOLDER`: how well `latentry score` tells strange images from a model's own test images.

The Fashion-MNIST and CIFAR models are the projects of `make own-images`, whose FOLDER this takes too. The two models of
digits are the `quickstart` recipe without its search. Whatever is not under --out yet is trained.
"""

import argparse
import io
import math
from pathlib import Path

import numpy as np
import own_images
import torch
from PIL import Image, ImageFilter, ImageOps
from sklearn.metrics import roc_auc_score

import latentry
from latentry.anomaly.scorer import LEVEL, Scorer
from latentry.anomaly.statistics import statistics
from latentry.data.catalogue import IDX_FILES
from latentry.data.images import fit
from latentry.data.named import read_idx, read_sample
from latentry.evaluation.baselines import PCA_COMPRESSION
from latentry.metrics.pca import PCA
from latentry.reporting.grids import image_grid
from latentry.reporting.strangest import panels

COUNT, LEFT_OUT = 1000, 9


def edited(images, edit):
    def one(image):
        opened = Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0))
        return fit(np.atleast_3d(edit(opened)), image.shape)

    return np.stack([one(image) for image in images])


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=40)
    return Image.open(file)


def with_square(images):
    images, rng = images.copy(), np.random.default_rng(0)
    for image in images:
        top, left = rng.integers(3, np.array(image.shape[1:]) - 10)
        image[:, top : top + 7, left : left + 7] = rng.integers(0, 256, (len(image), 1, 1))
    return images


def faults(test):
    """The score was designed on faults such as these, in validation images."""
    return {
        "JPEG at quality 40 †": edited(test, as_jpeg),
        "A pasted 7 x 7 square †": with_square(test),
        "A quarter turn †": np.rot90(test, 1, (2, 3)).copy(),
    }


def project(name, options):
    own_images.row(name, options)
    splits = (np.load(options.out / name / f"data/prepared/{split}.npy") for split in ("train", "validation", "test"))
    return latentry.load(options.out / name / "models/vae"), *splits


def quickstart(folder, images):
    if not folder.exists():
        latentry.fit(images, "quickstart").save(folder)
    return latentry.load(folder)


def rows(title, vae, train, validation, test, strange):
    """`validation` is the reference that a model carries, for one that was saved without it."""
    pca, reference = PCA(train, train[0].size // PCA_COMPRESSION), validation if vae.reference is None else None

    def scores(images):
        return latentry.score(vae, images, reference).assign(pca=-pca.psnr(images))

    normal, count = scores(test), len(validation if vae.reference is None else vae.reference)
    error = 2 * math.sqrt(LEVEL * (1 - LEVEL) * (1 / count + 1 / len(test)))
    flagged = (normal.p_value < LEVEL).mean()
    yield f"| {title} | None: its {len(test):,} test images | | | | {flagged:.1%} ± {error:.1%} |"
    for name, images in strange.items():
        found, truth = scores(images), np.arange(len(test) + len(images)) >= len(test)
        areas = [roc_auc_score(truth, [*normal[key], *found[key]]) for key in ("anomaly", "neg_elbo", "pca")]
        yield "| | {} | **{:.3f}** | {:.3f} | {:.3f} | {:.1%} |".format(name, *areas, (found.p_value < LEVEL).mean())


def draw(vae, validation, test, digits, path):
    """Rows of the first test images, the same with a square, and the first digits."""
    images = np.concatenate([test[:3], with_square(test[:3]), digits[:3]])
    grid = image_grid(panels(vae, Scorer(statistics(vae, validation)), images)[0].flatten(0, 1), 9)
    ImageOps.scale(grid, 2, Image.Resampling.NEAREST).save(path)


def table(options):
    ((_, digits, labels),) = read_sample()
    ((_, clothes, _),) = read_idx([options.fashion / f"{file}.gz" for file in IDX_FILES[2:]])
    train, validation, test = np.split(digits, [8000, 9000])

    vae, *fashion = project("fashion", options)
    yield from rows("Fashion-MNIST's levels", vae, *fashion, {"MNIST": test} | faults(fashion[2]))

    vae = quickstart(options.out / "mnist", "mnist-sample")
    yield from rows("MNIST", vae, train, validation, test, {"Fashion-MNIST": clothes[:COUNT]})

    (vae, *cifar), rng = project("cifar", options), np.random.default_rng(0)
    strange = {
        "Flat colours": rng.integers(0, 256, (COUNT, 3, 1, 1), np.uint8).repeat(32, 2).repeat(32, 3),
        "Uniform noise": rng.integers(0, 256, (COUNT, *vae.shape), np.uint8),
        "Blurred (Gaussian, radius 1.5)": edited(cifar[2], lambda image: image.filter(ImageFilter.GaussianBlur(1.5))),
        "Digits": np.stack([fit(digit.transpose(1, 2, 0), vae.shape) for digit in test]),
    }
    draw(vae, *cifar[1:], strange["Digits"], options.out / "anomalies.png")
    yield from rows("The CIFAR-10 sample", vae, *cifar, strange | faults(cifar[2]))

    seen, normal = digits[:9000][labels[:9000] != LEFT_OUT], test[labels[9000:] != LEFT_OUT]
    vae, strange = quickstart(options.out / "left-out", seen), {f"The {LEFT_OUT}s": digits[labels == LEFT_OUT]}
    yield from rows(f"MNIST without {LEFT_OUT}s", vae, seen, None, normal, strange)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"), help="its archives")
    parser.add_argument("--out", type=Path, default=Path("build/own-images"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_flush_denormal(True)
    found = list(table(options))
    print(f"\n| Trained on | Strange images | `anomaly` | `neg_elbo` | PCA's error | `p_value` < {LEVEL} |")
    print("|---|---|--:|--:|--:|--:|", *found, sep="\n")
