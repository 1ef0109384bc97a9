"""Crops at the images' own resolution: what is cut, what is kept, and what is trained on."""

import contextlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from projects import latentry, set_params, stages
from small import small, vae_run

from latentry.config.schema import Data
from latentry.data.crops import Crops, crops_each
from latentry.data.prepared import Prepared
from latentry.data.preprocessing import Preprocessing


def coordinates(high, wide):
    """Red is a pixel's row, and green its column."""
    return np.stack([*np.indices((high, wide)), np.zeros((high, wide))], 2).astype(np.uint8)


@pytest.mark.parametrize("seed", range(5))
def test_scales_run_from_the_images_own_pixels_to_its_shorter_side(seed):
    image = coordinates(160, 240)
    crops = Preprocessing((3, 16, 24)).crops(image, 20, seed)
    down, across = (np.diff(line.astype(float)).mean(1) for line in (crops[:, 0, :, 0], crops[:, 1, 0]))
    assert np.allclose(down, across, rtol=0.1) and 8 < down.max() <= 10.1
    assert (down[:8] == 1).all() and (np.diff(down[8:]) > 0).all()
    corners = {tuple(map(int, crop[:2, 0, 0])): crop for crop in crops[:8]}
    assert len({(top // 72, left // 108) for top, left in corners}) == 4
    for (top, left), crop in corners.items():
        assert np.array_equal(crop, image[top : top + 16, left : left + 24].transpose(2, 0, 1))
    assert np.array_equal(crops, Preprocessing((3, 16, 24)).crops(image, 20, seed))


def test_small_images_and_large_sets_give_fewer():
    sizes = {(16, 16): 0, (8, 200): 0, (17, 17): 1, (16, 32): 2, (32, 32): 6, (200, 200): 16}
    assert {size: len(Preprocessing((3, 16, 16)).crops(coordinates(*size), 16, 0)) for size in sizes} == sizes
    assert [crops_each(Data(crops="auto"), count, (3, 256, 256)) for count in (200, 1000, 10**6)] == [16, 5, 1]


def test_only_the_training_images_crops_are_kept(here, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(60):  # blue says which image a crop is from
        image = rng.integers(0, 256, (40, 48, 3) if number % 2 else (16, 16, 3), np.uint8)
        image[..., 2] = number
        (place := folder / ("train" if number < 50 else "test")).mkdir(exist_ok=True)
        Image.fromarray(image).save(place / f"{number:02}.png")
    (folder / "train/copy.png").write_bytes((folder / "test/51.png").read_bytes())
    latentry("init", ".", "--recipe", "ladder", "--set", f"data.source={folder}", "--set", "data.size=16")
    stages("fetch", "validate", "prepare")
    plain = Prepared.open(Path("data/prepared"))
    set_params(here, data__crops=5)
    stages("fetch", "validate", "prepare")
    data, crops = Prepared.open(Path("data/prepared")), Crops.open(Path("data/prepared"))
    assert data.fingerprints == plain.fingerprints and data.fingerprint != plain.fingerprint
    assert pd.read_csv("data/manifest.csv")["status"].str.startswith("copy").sum() == 1
    numbers = data.split("train")["images"][:, 2, 0, 0]
    assert (
        crops.images[:, 2, 0, 0].tolist()
        == numbers[crops.rows].tolist()
        == numbers[numbers % 2 == 1].repeat(5).tolist()
    )
    set_params(here, data__crops=0)
    stages("fetch", "validate", "prepare")
    assert Prepared.open(Path("data/prepared")) == plain and not list(Path("data").glob("*/crop*"))


def test_a_visit_takes_the_image_or_one_of_its_own_crops_and_resumes_exactly(tmp_path):
    def flat(levels):
        return np.tile(np.uint8(levels)[:, None, None, None], (1, 1, 8, 8))

    images, crops = flat([0, 10, 20]), Crops(flat([1, 2, 21]), np.int32([0, 0, 2]))
    params = small(data__pixels="levels")
    plan = (whole := vae_run(params, images, images, crops=crops)).loops[0].plan
    visits = {name: rows[torch.arange(3).repeat(300)] for name, rows in plan.data.items()}
    seen = (255 * plan.batch(visits, torch.Generator().manual_seed(0))["images"][:, 0, 0, 0]).round().view(300, 3)
    assert [column.unique().tolist() for column in seen.T] == [[0, 1, 2], [10], [20, 21]]
    with contextlib.closing(
        vae_run(params, images, images, checkpoint=tmp_path / "state", crops=crops).epochs()
    ) as epochs:
        next(epochs)
    assert list(vae_run(params, images, images, checkpoint=tmp_path / "state", crops=crops).epochs()) == list(
        whole.epochs()
    )
