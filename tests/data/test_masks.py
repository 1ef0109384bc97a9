"""Masks are left out and paired with their images, and nothing else is taken for one."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from projects import latentry, refusal, stages

from latentry.data.masks import find_masks

PHOTO = np.random.default_rng(0).integers(0, 256, (16, 16, 1), np.uint8)
FLAT = np.pad(np.full((6, 6, 1), 255, np.uint8), ((5, 5), (5, 5), (0, 0)))


def found(photos, flat):
    """The pairs among three files of each pattern, and any ambiguity."""
    files = {one.format(n): PHOTO if one in photos else FLAT for one in (*photos, *flat) for n in range(3)}
    names = dict(enumerate(files))
    masks = find_masks(names, lambda rows: ((row, files[names[row]]) for row in rows))
    return {names[mask]: names[image] for mask, image in masks.image_of.items()}, masks.ambiguity


@pytest.mark.parametrize(
    ("image", "mask", "others"),
    [
        ("test/crack/{}.png", "ground_truth/crack/{}_mask.png", ["train/good/{}.png", "test/good/{}.png"]),
        ("val/img/{}.jpg", "val/mask/{}.png", ["train/img/{}.jpg"]),
        ("JPEGImages/{}.jpg", "SegmentationClass/{}.png", []),
        ("{}.png", "{}-masklabel.png", []),
        ("mask_set/benign ({}).png", "mask_set/benign ({})_mask_1.png", []),
        ("{}.jpg", "{}.seg.png", []),
    ],
)
def test_the_usual_layouts(image, mask, others):
    assert found([image, *others], [mask]) == ({mask.format(n): image.format(n) for n in range(3)}, "")


@pytest.mark.parametrize(
    ("photos", "flat"),
    [
        (["mask/{}.png", "no_mask/{}.png", "face/{}.png"], []),
        ([], ["masks/{}.png"]),
        ([], ["train/{}_mask.png", "test/{}_mask.png"]),
        ([], ["smile{}.png", "face{}_with_mask.png"]),
    ],
)
def test_what_is_no_mask_of_another_image_stays(photos, flat):
    assert found(photos, flat) == ({}, "")


@pytest.mark.parametrize("photos", [["images/photo{}.png"], ["cat/{}.png", "dog/{}.png"]])
def test_masks_that_cannot_be_paired_are_ambiguous(photos):
    assert found(photos, ["masks/{}.png"])[1].startswith("masks/ seems to hold masks")


def test_in_the_pipeline(here):
    rng = np.random.default_rng(0)
    for folder in ("img", "drawn"):
        (here / "set" / folder).mkdir(parents=True)
    for n in range(40):
        Image.fromarray(rng.integers(0, 256, (16, 16), np.uint8)).save(f"set/img/{n}.png")
        Image.fromarray(np.roll(FLAT[..., 0], n)).save(f"set/drawn/{n}.png")
    latentry("init", ".", "--set", "data.source=set")
    assert "2 classes" in stages("fetch")  # so that the masks are among the images that could be reused
    (here / "set/drawn").rename("set/mask")
    output = stages("fetch", "validate")
    assert "Left out 40 masks of other images" in output and "No classes." in output
    manifest = pd.read_csv("data/manifest.csv", index_col="path")
    assert manifest["mask_of"].dropna().to_dict() == {f"mask/{n}.png": f"img/{n}.png" for n in range(40)}
    assert manifest["split"].notna().equals(manifest["mask_of"].isna())
    shutil.copytree("set/img", "set/other")
    assert "mask/ seems to hold masks" in refusal("fetch")
