"""A changed folder is decoded only where it changed, and gives the very files that a run from nothing gives."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from projects import latentry, set_params, stages

from latentry.data import records

FETCHED = Path("data/fetched")


def save(path, seed, top=255):
    shape, dtype = ((24, 32, 3), np.uint8) if top == 255 else ((24, 32), np.uint16)
    Image.fromarray(np.random.default_rng(seed).integers(0, top + 1, shape, dtype)).save(path)


def stored():
    return {file.name: file.read_bytes() for file in FETCHED.iterdir()}


@pytest.fixture
def photos(here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for split, seeds in (("train", range(12)), ("test", range(12, 15))):
        (folder / split).mkdir()
        for seed in seeds:
            save(folder / split / f"{seed:02}.jpg", seed)
    save(folder / "train/deep.png", 15, 1023)
    (folder / "train/cut.jpg").write_bytes((folder / "train/00.jpg").read_bytes()[:-200])
    latentry("init", ".", "--set", f"data.source={folder}", "--set", "data.size=8", "--set", "data.crops=3")
    stages("fetch")
    return folder


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are decoded, but for the damaged one, which is tried every time."""
    names, read = set(), records._read
    monkeypatch.setattr(
        records, "_read", lambda image, name, _: names.update({name} - {"train/cut.jpg"}) or read(image, name)
    )
    return names


def test_only_what_changed_is_decoded(photos, decoded, here):
    def fetch_again():
        decoded.clear()
        stages("fetch")
        names, result = set(decoded), stored()
        assert not Path(".checkpoints/fetched").exists()
        shutil.rmtree(".checkpoints/decoded")
        stages("fetch")
        assert len(decoded) > 12 and stored() == result
        return names

    save(photos / "train/05-new.jpg", 20)
    save(photos / "train/01.jpg", 21)
    (photos / "train/02.jpg").unlink()
    (photos / "train/03.jpg").rename(photos / "train/zz.jpg")
    (photos / "train/04.jpg").rename(photos / "train/04.nef")
    stages("check")
    shutil.rmtree(FETCHED)  # as DVC does before it runs a stage
    assert fetch_again() == {"train/05-new.jpg", "train/01.jpg"}
    (photos / "test/12.jpg").rename(photos / "train/12.jpg")  # it now needs crops
    assert fetch_again() == {"train/12.jpg"}
    save(photos / "train/deeper.png", 22, 4095)  # which changes the depth of the other
    assert {"train/deep.png", "train/deeper.png"} <= fetch_again()
    for change in ({"data__size": 12}, {"data__crops": 2}, {"data__channels": 1}):
        set_params(here, **change)
        assert len(fetch_again()) > 12


@pytest.mark.parametrize("name", ["images.npy", "crops.npy", "rows.npy"])
@pytest.mark.parametrize("cut", [False, True])
def test_a_damaged_store_is_not_believed(name, cut, photos):
    result = stored()
    shutil.move(FETCHED, ".checkpoints/fetched")
    Path(".checkpoints/fetched", name).write_bytes(result[name][:200] + bytes(0 if cut else len(result[name]) - 200))
    stages("fetch")
    assert stored() == result


def test_a_file_that_changes_during_the_run_is_not_remembered(photos, monkeypatch):
    result, read, original = stored(), records._read, (file := photos / "train/00.jpg").read_bytes()
    shutil.rmtree(FETCHED)
    with monkeypatch.context() as patch:
        patch.setattr(
            records, "_read", lambda image, name, _: (name == "train/00.jpg" and save(file, 99)) or read(image, name)
        )
        stages("fetch")
    assert stored() != result
    file.write_bytes(original)
    assert "15 of them are unchanged" in stages("fetch")
    assert stored() == result
