import json
import os
import pickle
import shutil
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from projects import latentry, read, refusal, set_params, stages

from latentry.config.file import read_params
from latentry.data import location
from latentry.data.fetched import Fetched
from latentry.data.opening import fetch_for_model, open_source
from latentry.data.prepared import Prepared
from latentry.data.preprocessing import Preprocessing
from latentry.project.fetched_earlier import DRAWN, fetch_fingerprint


def save(folder, images, pattern="{}.png", start=0):
    for number, image in enumerate(images, start):
        (path := folder / pattern.format(number)).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(path, "PNG")


@pytest.fixture
def photos(here, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my photos")
    latentry("init", ".", "--recipe", "ladder", "--set", f"data.source={folder}")
    return folder


def fingerprint():
    return fetch_fingerprint(read_params(Path("params.yaml")))


def take_in():
    output = stages("fetch", "validate", "prepare")
    return pd.read_csv("data/manifest.csv", index_col="path"), output


def test_a_folder_as_people_keep_it(photos, digits):
    save(photos, digits[:100])
    odd = [
        "a, b.PNG",
        "猫 é.jpeg",
        "no ending",
        "deep/er/x.png",
        "=cmd().png",
        'quo"te\n.png',
        os.fsdecode(b"caf\xe9.png"),
    ]
    for name, image in zip(odd, digits[100:], strict=False):
        save(photos, [image], name)
    for name in ("Thumbs.db", ".DS_Store", "._0.png", "0.txt", "captions.json", "__MACOSX/1.png", "fake.jpg"):
        (photos / name).parent.mkdir(exist_ok=True)
        (photos / name).write_text("no image")
    (photos / "empty.png").touch()
    (photos / "cut.png").write_bytes((photos / "0.png").read_bytes()[:90])
    (photos / "loop").symlink_to(photos)
    Image.fromarray(digits[0, 0]).resize((90, 50)).save(photos / "wide.png")
    before = fingerprint()

    manifest, output = take_in()
    bad = {"fake.jpg": "not an image", "empty.png": "empty", "cut.png": "damaged"}
    assert manifest["status"][manifest["status"] != "ok"].to_dict() == bad
    assert all(name in output for name in bad)
    assert len(manifest) == 100 + len(odd) + 1 + len(bad)
    assert {"a, b.PNG", "猫 é.jpeg", "./=cmd().png"} <= set(manifest.index)
    for number in range(100):
        row = manifest.loc[f"{number}.png"]
        assert np.array_equal(np.load(f"data/prepared/{row['split']}.npy", "r")[int(row["index"])], digits[number])
    assert fingerprint() == before


def test_splits_follow_content(photos, digits):
    save(photos, digits[:60])
    before = take_in()[0]["split"]
    stamp = fingerprint()
    save(photos, digits[:90], "again/{}.png")
    assert fingerprint() != stamp
    set_params(photos.cwd(), seed=5, data__size=16)
    after = take_in()[0]["split"]
    assert set(before) == {"train", "validation", "test"}
    assert all(after[name] == after[f"again/{name}"] == split for name, split in before.items())


def test_the_users_own_splits_and_classes_are_kept(photos, digits):
    save(photos, digits[:30], "set/Train/cat/{}.png")
    save(photos, digits[30:60], "set/Train/dog/{}.png")
    save(photos, digits[59:70], "set/test/dog/{}.png")
    manifest, output = take_in()
    assert set(manifest["split"][manifest.index.str.contains("/test/")]) == {"test"}
    assert set(manifest["split"][manifest.index.str.contains("/Train/")].dropna()) == {"train", "validation"}
    assert "set/Train/dog/29.png: copy of a held-out image, set/test/dog/0.png" in output
    assert read("data/prepared/about.json")["classes"] == ["cat", "dog"]


@pytest.mark.parametrize("zipped", [False, True])
def test_splits_under_other_names_are_kept_and_printed(zipped, photos, digits, here):
    for number, folder in enumerate(("training_set/cat", "training_set/dog", "test_set/cat", "test_set/dog")):
        save(photos, digits[30 * number :][:30], f"data/{folder}/{{}}.png")
    save(photos, digits[120:123], "stray/{}.png")
    if zipped:
        set_params(here, data__source=shutil.make_archive(str(photos), "zip", photos))
    manifest, output = take_in()
    assert (manifest["split"] == "test").equals(manifest.index.to_series().str.contains("test_set"))
    assert "validation: a tenth of the training images; test: from data/test_set/." in output
    assert "3 classes: (none), cat, dog." in output


def test_an_ambiguous_layout_stops_training_but_not_inference(photos, digits, here):
    for number, folder in enumerate(("train", "val", "test_hard")):
        save(photos, [digits[number]], f"{folder}/0.png")
    assert "test_hard/ may be a split or a class" in refusal("fetch")
    with ExitStack() as stack:
        fetch_for_model(open_source(str(photos), stack), Preprocessing((1, 28, 28)), here / "all")
    assert len(Fetched.open(here / "all").images) == 3


def test_a_resaved_copy_is_named_with_its_original(photos, digits):
    save(photos, digits[:60], "=train/{}.png")
    save(photos, digits[60:70], "=test/{}.png")
    Image.fromarray(digits[60, 0]).resize((56, 56)).save(photos / "=train/large.jpg")
    save(photos, digits[70:71], "=val/{}.png")
    manifest, output = take_in()
    assert manifest["copy_of"].dropna().to_dict() == {"./=train/large.jpg": "./=test/0.png"}
    assert "=train/large.jpg: near copy of a held-out image, =test/0.png" in output
    assert np.array_equal(np.load("data/prepared/train.npy").sum(0), digits[:60].sum(0))


def test_a_class_called_train_is_no_split(photos, digits):
    save(photos, digits[:30], "train/{}.png")
    save(photos, digits[30:60], "bus/{}.png")
    save(photos, digits[60:61], "cover.png")
    save(photos, digits[61:62], "bus/test/{}.png")
    manifest = take_in()[0]
    assert set(manifest["label"]) == {"bus", "train", "(none)"}
    assert (manifest["split"] == "test").sum() > 1


def test_a_clone_without_the_source_keeps_its_stamp(photos, digits, here):
    save(photos, digits[:30])
    stages("check", "fetch")
    stamp = (here / ".stamps/fetch").read_text()
    (photos / "0.png").touch()
    assert (latentry("check"), (here / ".stamps/fetch").read_text()) == ("", stamp)
    shutil.rmtree(photos)
    assert "not on this machine" in latentry("check")
    assert (here / ".stamps/fetch").read_text() == stamp


def test_a_zip_is_read_in_place(photos, digits, here):
    save(photos, digits[:50])
    archive = shutil.make_archive(str(photos.parent / "deep/images"), "zip", photos)
    with zipfile.ZipFile(archive, "a") as file:
        file.write(photos / "0.png", "../escaped.png")
    expected = take_in()[0]["split"]
    set_params(here, data__source=archive)
    assert take_in()[0]["split"].drop("../escaped.png").equals(expected)
    assert not list(here.parent.rglob("escaped.png"))


def test_empty_tiny_and_mostly_broken_folders(photos, digits):
    assert "holds no images" in refusal("fetch")
    save(photos, digits[:3])
    latentry("fetch")
    assert "at least 20 images: 3. Add images" in refusal("validate")
    save(photos, digits[:50])
    for number in range(5):
        (photos / f"{number}.png").write_text("x")
    latentry("fetch")
    assert "row 0: 0.png" in refusal("validate")


def test_images_among_the_pipelines_outputs_are_refused(photos, here):
    (here / "data/prepared").mkdir(parents=True)
    for source in ("data", "data/prepared", "."):
        set_params(here, data__source=source)
        assert "which the pipeline rewrites" in refusal("check")


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.transpose(0, 2, 3, 1),
        lambda x: (x / 255).astype(np.float32),
        lambda x: np.asfortranarray(x.astype(np.int64)),
    ],
    ids=["channels first", "channels last", "floats", "int64"],
)
def test_arrays_in_each_form_give_the_same_images(form, photos, digits, here):
    colour = digits[:150, 0, :, :20].reshape(50, 3, 28, 20)
    np.save("images.npy", form(colour))
    set_params(here, data__source="images.npy")
    latentry("fetch")
    assert np.array_equal(np.load("data/fetched/images.npy"), colour)


@pytest.mark.parametrize(
    "keys", ["x_train y_train x_test y_test", "trainX trainY testX testY", "images labels test_images test_labels"]
)
def test_an_npz_with_splits_and_labels(keys, photos, digits, digit_labels, here):
    x, y = digits[:, 0], digit_labels
    np.savez_compressed("k.npz", **dict(zip(keys.split(), (x[:80], y[:80], x[80:99], y[80:99]), strict=True)))
    set_params(here, data__source="k.npz")
    take_in()
    assert np.array_equal(np.load("data/prepared/test.npy"), digits[80:99])
    assert np.array_equal(np.load("data/prepared/test-labels.npy"), y[80:99])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda f: np.save(f, np.linspace(-1, 1, 80).reshape(5, 4, 4)), "runs from -1 to 1"),
        (lambda f: np.save(f, np.full((5, 4, 4), 255.0)), "runs from 255 to 255"),
        (lambda f: np.save(f, np.full((5, 4, 4), np.nan)), "runs from nan"),
        (lambda f: np.save(f, np.zeros((5, 784), np.uint8)), r"(5, 784)"),
        (lambda f: np.save(f, np.zeros((5, 3, 8, 3), np.uint8)), "just one of the first and last axes"),
        (lambda f: np.savez(f, a=np.zeros((5, 4, 4)), b=np.zeros((5, 4, 4))), "several arrays"),
        (lambda f: np.savez(f, images=np.zeros((5, 4, 4)), is_test=np.ones(5)), "`is_test` may say which"),
        (lambda f: np.save(f, np.array([Trap()])), "never unpickled"),
        (lambda f: np.savez(f, images=np.array([Trap()])), "`images` in a.npy holds Python objects"),
        (lambda f: pickle.dump(Trap(), f), "never unpickled"),
    ],
)
def test_bad_arrays_are_refused_with_what_was_found(write, message, photos, here):
    with (here / "a.npy").open("wb") as file:
        write(file)
    set_params(here, data__source="a.npy")
    assert message in refusal("fetch")
    assert not (here / "unpickled").exists()


def test_renaming_a_held_out_file_keeps_the_unordered_fingerprints(photos, digits):
    def fingerprints():
        take_in()
        data = Prepared.open(Path("data/prepared"))
        return data.fingerprints["validation"], data.unordered_fingerprints()

    for number, folder in enumerate(("train/a", "train/b", "val/a", "val/b", "test/a")):
        save(photos, digits[10 * number :][:10], f"{folder}/{{}}.png")
    ordered, unordered = fingerprints()
    (photos / "val/a/0.png").rename(photos / "val/a/z.png")
    assert (renamed := fingerprints())[0] != ordered and renamed[1] == unordered
    (photos / "val/a/z.png").rename(photos / "val/b/z.png")
    assert [key for key, value in fingerprints()[1].items() if value != unordered[key]] == ["validation_labels"]
    (photos / "val/b/z.png").unlink()
    assert fingerprints()[1]["validation_images"] != unordered["validation_images"]


def test_unbalanced_classes_only_warn(photos, digits):
    save(photos, digits[:60], "common/{}.png")
    save(photos, digits[60:62], "rare/{}.png")
    set_params(photos.cwd(), checks__max_class_ratio=20)
    assert 'Warning: the check "Classes are balanced" failed: from 2 (rare) to 60 (common)' in take_in()[1]


@pytest.mark.parametrize("noted", [True, False], ids=["fetched today", "fetched by 0.3.0"])
def test_a_new_test_folder_moves_no_held_out_image_into_training(noted, photos, digits):
    def splits():
        stages("check")
        shutil.rmtree("data/fetched", ignore_errors=True)  # as DVC does
        output, fetched = stages("fetch"), Fetched.open(Path("data/fetched"))
        return dict(zip(fetched.paths(), fetched.rows["split"].tolist(), strict=True)), output

    save(photos, digits[:60], "train/{}.png")
    before = splits()[0]
    save(photos, digits[60:62], "test/{}.png")
    if not noted:
        stages("check")
        shutil.rmtree("data/fetched")
        note = read(file := Path(".checkpoints/fetched/source.json"))
        file.write_text(json.dumps({key: value for key, value in note.items() if key != "drawn"}))
    after, output = splits()
    assert 2 in before.values() and after == before | {"test/0.png": 2, "test/1.png": 2}
    assert "test images that were drawn earlier stay held out" in output
    for folder in ("data/fetched", ".checkpoints"):  # as in a clone
        shutil.rmtree(folder)
    assert splits()[0] == after
    DRAWN.unlink()
    stages("fetch")
    assert np.count_nonzero(Fetched.open(Path("data/fetched")).rows["split"] == 2) == 2


def test_files_of_one_size_and_time_are_told_apart(photos, digits, here, monkeypatch):
    for name, start in (("one/cat", 0), ("one/dog", 4), ("two/cat", 8), ("two/dog", 12)):
        (photos / name).mkdir(parents=True)
        for number in range(4):
            Image.fromarray(digits[start + number, 0]).save(photos / name / f"{number}.bmp")
    stat = Path.stat

    def in_one_tick(path, **options):
        found = stat(path, **options)
        return os.stat_result(found, {"st_mtime_ns": 1, "st_ctime_ns": 1}) if path.suffix == ".bmp" else found

    def fetched(source):
        set_params(here, data__source=str(photos / source))
        stages("fetch")
        return np.load("data/fetched/images.npy")

    monkeypatch.setattr(Path, "stat", in_one_tick)
    assert np.array_equal(fetched("one"), digits[:8])
    for old, new in (("cat", "away"), ("dog", "cat"), ("away", "dog")):
        (photos / "one" / old).rename(photos / "one" / new)
    assert np.array_equal(fetched("one"), np.roll(digits[:8], 4, 0))
    assert np.array_equal(fetched("two"), digits[8:16])


def test_a_file_that_could_still_change_within_its_clock_tick_is_not_remembered(here):
    (here / "new").write_text("a")
    location.file_digests([here / "new"], location.Selection(), here / "memo.json")
    assert not (here / "memo.json").exists()


def test_held_out_images_beside_class_folders_need_no_class(photos, digits):
    for number, folder in enumerate(("train/cat/images", "train/dog/images", "val/images", "test/images")):
        save(photos, digits[10 * number :][:10], f"{folder}/{{}}.png")
    manifest, output = take_in()
    assert "2 classes: cat, dog." in output
    assert list(manifest["label"].notna()) == list(manifest.index.str.startswith("train/"))


def test_an_npz_of_zeros_and_ones_beside_python_objects(photos, digits, here):
    np.savez("a.npz", imgs=digits[:30, 0] // 128, metadata=np.array([Trap()]))
    set_params(here, data__source="a.npz")
    assert "`metadata` in a.npz holds Python objects" in latentry("fetch")
    assert np.array_equal(np.load("data/fetched/images.npy"), digits[:30] // 128 * 255)
    assert not (here / "unpickled").exists()


def test_an_arrays_transparency_is_still_over_white(photos, digits, here):
    np.save("a.npy", np.concatenate([np.zeros((30, 3, 28, 28), np.uint8), digits[:30]], 1))
    set_params(here, data__source="a.npy", data__channels=1)
    latentry("fetch")
    assert np.array_equal(np.load("data/fetched/images.npy"), 255 - digits[:30])


def test_a_zips_names_that_are_not_utf_8_get_a_line(photos, digits, here):
    save(photos, digits[:4], "QQ/{}.png")
    archive = Path(shutil.make_archive("a", "zip", photos))
    archive.write_bytes(archive.read_bytes().replace(b"QQ/", "狗/".encode("gbk")))
    set_params(here, data__source="a.zip")
    assert "names in a.zip are not UTF-8" in latentry("fetch")
