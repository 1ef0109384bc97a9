"""Which files get a row, the range of 16-bit sets, and arrays in memory."""

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from projects import latentry, make_project, read, refusal, set_params, stages

from latentry.data.fetched import Fetched, write_fetched
from latentry.data.opening import open_source
from latentry.data.preprocessing import Preprocessing
from latentry.data.sources.array import source_from_array
from latentry.errors import UserError

FETCHED = Path("data/fetched")


@pytest.fixture
def photos(here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    latentry("init", ".", "--recipe", "ladder", "--set", f"data.source={folder}")
    return folder


def widened(levels, bits):
    return np.rint(levels * ((2**bits - 1) / 255)).astype(np.uint16)


def save(folder, images, ending="png"):
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(images):
        Image.fromarray(image[0]).save(folder / f"{number:03}.{ending}")


def test_every_file_that_may_hold_an_image_has_a_row(photos, digits):
    save(photos / "cat", digits[:60], "pgm")
    save(photos / "dog", digits[60:120])
    for name in ("scan.dcm", "IM0001"):
        (photos / name).write_bytes(bytes(128) + b"DICM")
    for name in ("alone.NEF", "dog/000.nef"):  # a TIFF whose first image is a preview
        tifffile.imwrite(photos / name, digits[0, 0])
    for name in ("frame.raw", "notes.txt", "README", *(f"{number}.mov" for number in range(20))):
        (photos / name).write_text("P1 is no image" if name == "notes.txt" else "no image")
    (photos / "bird").symlink_to("unmounted")
    os.mkfifo(photos / "pipe")
    stages("fetch", "validate")
    manifest = pd.read_csv("data/manifest.csv", index_col="path")
    assert manifest["status"][manifest["status"] != "ok"].to_dict() == {
        "scan.dcm": "unsupported format: DICOM",
        "IM0001": "unsupported format: DICOM",
        "alone.NEF": "unsupported format: camera RAW",
        "dog/000.nef": "camera RAW beside a readable image of the same name",
        "frame.raw": "unsupported format: raw pixel data",
        "bird": "dead link",
        "pipe": "not a regular file",
        **{f"{number}.mov": "video: frames are not extracted" for number in range(20)},
    }
    assert manifest["label"].value_counts().to_dict() == {"cat": 60, "dog": 60}


def test_a_folder_of_unsupported_files_says_what_it_holds(photos):
    (photos / "a.dcm").write_bytes(bytes(128) + b"DICM")
    assert "It has 1 (unsupported format: DICOM)" in refusal("fetch")


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("kind", ["tif", "png", "pgm", "npy"])
def test_one_range_for_the_whole_set(kind, bits, photos, digits, here):
    levels = digits[:8].copy()
    levels[1:4] //= 8  # dim images stay dim
    if kind == "npy":
        np.save("deep.npy", widened(levels, bits))
        set_params(here, data__source="deep.npy")
    else:
        save(photos, widened(levels, bits), kind)
    assert f"Read 8 16-bit images as {bits}-bit" in latentry("fetch")
    assert np.array_equal(Fetched.open(FETCHED).images, levels)


def test_the_param_overrides_the_range_and_moves_no_split(photos, digits, here):
    save(photos, widened(digits[:60], 12))
    latentry("fetch")
    splits = Fetched.open(FETCHED).rows["split"].copy()
    set_params(here, data__bit_depth=14)
    assert "as 14-bit (0 to 16,383), as data.bit_depth says" in latentry("fetch")
    assert Fetched.open(FETCHED).images.max() == 64
    assert np.array_equal(Fetched.open(FETCHED).rows["split"], splits)


def test_a_hot_pixel_does_not_blacken_the_set(photos, digits, here):
    values = widened(digits[:20], 12)
    values[:, 0, 0, 0] = 65535
    save(photos, values)
    assert "20 of 20 images would be nearly black. Set data.bit_depth" in refusal("fetch")
    set_params(here, data__bit_depth=12)
    assert "clipped" in latentry("fetch")
    assert np.array_equal(Fetched.open(FETCHED).images[:, :, 1:], digits[:20, :, 1:])


def test_commands_read_images_as_the_model_did_and_say_what_they_change(here, digits):
    make_project(here, widened(digits[:100], 12), "data.pixels=levels", "train.epochs=1")
    stages("fetch", "validate", "prepare", "tune", "train")
    assert read("models/vae/config.json")["bit_depth"] == 12
    dim = digits[:2] // 8  # alone, these would be taken for 10-bit
    save(here / "deep", widened(dim, 12))
    save(here / "plain", dim)
    assert "as 12-bit (0 to 4,095), as the model says" in latentry("encode", "models/vae", "deep", "z-deep")
    assert "resized" not in latentry("encode", "models/vae", "plain", "z-plain")
    assert np.array_equal(np.load("z-deep/latents.npy"), np.load("z-plain/latents.npy"))
    for command in ("reconstruct", "interpolate"):
        for name in ("deep", "plain"):
            latentry(command, "models/vae", f"{name}/000.png", f"{name}/001.png", "--out", f"{name}.png")
        assert Path("deep.png").read_bytes() == Path("plain.png").read_bytes()

    Image.new("RGB", (90, 50), "red").save("plain/000.png")
    for words in (
        ("encode", "models/vae", "plain", "z"),
        ("reconstruct", "models/vae", "plain/000.png", "plain/001.png"),
        ("interpolate", "models/vae", "plain"),
    ):
        output = latentry(*words)
        assert (
            "1 of 2 images are resized to the model's 28 x 28 (from 50 x 90), and 1 of them are centre-cropped"
            in output
        )
        assert "converted to grey" in output


@pytest.mark.parametrize("form", [np.asarray, lambda x: x[:, 0] / 255, lambda x: widened(x, 12)])
def test_an_array_in_memory_is_split_as_its_file_is(form, here, digits, digit_labels):
    images, labels = form(digits[:80]), digit_labels[:80]
    np.savez_compressed("a.npz", images=images, labels=labels)
    with ExitStack() as stack:
        write_fetched(open_source(str(here / "a.npz"), stack), Preprocessing((1, 28, 28)), here / "file")
    write_fetched(source_from_array(images, labels.tolist()), Preprocessing((1, 28, 28)), here / "memory")
    assert set(Fetched.open(here / "memory").rows["split"]) == {0, 1, 2}
    for file in (here / "file").iterdir():
        assert file.read_bytes() == (here / "memory" / file.name).read_bytes()


@pytest.mark.parametrize("labels", [[0, 1], [0.5, 1, 2], np.eye(3, dtype=int)])
def test_labels_that_do_not_fit_are_refused(labels, digits):
    with pytest.raises(UserError, match="one whole number or name for each image"):
        source_from_array(digits[:3], labels)
