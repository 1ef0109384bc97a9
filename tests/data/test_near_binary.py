import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from latentry.data.binary import is_near_binary
from latentry.data.fetched import ROW, Fetched
from latentry.data.prepared import Prepared, write_prepared

FASHION = Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz")  # Debian's dataset-fashion-mnist


def resized(images, side):
    return np.stack([[np.asarray(Image.fromarray(image[0]).resize((side, side)))] for image in images])


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def framed(images, level):
    return np.pad(images, ((0, 0), (0, 0), (40, 40), (40, 40)), constant_values=level)


def scanned(images):
    return 235 - 0.8 * images + np.random.default_rng(0).normal(0, 4, images.shape)


def judged(images):
    return is_near_binary(images.astype(np.uint8), np.arange(len(images)))


SHADED = resized(noise(50, 1, 6, 6), 48)
BINARY = {
    "digits": lambda digits: digits,
    "dark digits on white": lambda digits: 255 - digits,
    "enlarged digits": lambda digits: resized(digits, 64),
    "digits in three channels": lambda digits: digits.repeat(3, 1),
    "scans": scanned,
    "masks": lambda _: 255 * (SHADED > 127),
    "small masks": lambda _: framed(255 * (SHADED > 200), 0),
}
LEVELS = {
    "shaded": lambda _: SHADED,
    "dark": lambda _: SHADED // 8,
    "dark with highlights": lambda _: 255 * (SHADED / 255) ** 4,
    "on black": lambda _: framed(SHADED, 0),
    "on white": lambda _: framed(SHADED, 255),
    "dark on white": lambda _: framed(SHADED // 4, 255),
    "fine texture": lambda _: noise(50, 1, 28, 28),
    "red digits": lambda digits: digits * np.array([1, 0, 0])[:, None, None],
    "yellow digits": lambda digits: digits * np.array([1, 1, 0])[:, None, None],
    "blank": lambda digits: 0 * digits,
}


@pytest.mark.parametrize("kind", [*BINARY, *LEVELS])
def test_two_tones_are_told_from_levels(kind, digits):
    assert judged((BINARY | LEVELS)[kind](digits[:200])) is (kind in BINARY)


@pytest.mark.skipif(not FASHION.exists(), reason="needs Fashion-MNIST")
def test_fashion_mnist_has_levels():
    assert not judged(np.frombuffer(gzip.decompress(FASHION.read_bytes()), np.uint8, offset=16).reshape(-1, 1, 28, 28))


def test_it_is_recorded_from_the_training_images_and_older_folders_open(digits, tmp_path):
    images, rows = np.concatenate([resized(SHADED, 28), digits[:50]]), np.zeros(100, ROW)
    for train, test in (np.split(np.arange(100), 2), np.split(np.arange(100), 2)[::-1]):
        write_prepared(tmp_path, Fetched(tmp_path, images, rows, [], []), {"train": train, "test": test})
        assert Prepared.open(tmp_path).near_binary is bool(train[0] == 50)
    (tmp_path / "about.json").write_text(json.dumps({"classes": [], "fingerprints": {}}))
    assert Prepared.open(tmp_path).near_binary is False
