import numpy as np
import pytest

from latentry.data.layout import read_layout, split_of


def layout(*folders):
    return read_layout([f"{folder}/{number}.png" for folder in folders for number in range(3)])


def places(*folders):
    found = layout(*folders)
    assert not found.ambiguity
    return found.splits[::3], found.labels[::3]


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("train", "test", "test"),
        ("training_set", "test_set", "test"),
        ("training_set/training_set", "test_set/test_set", "test"),
        ("train2017", "val2017", "validation"),
        ("Training Data", "Testing Data", "test"),
        ("TrainImages", "ValidationImages", "validation"),
        ("trainset", "testset", "test"),
        ("TRAIN", "test1", "test"),
        ("01-train", "02-dev", "validation"),
        ("trainval", "test-dev", "test"),
        ("train", "hold-out", "test"),
        ("train", "eval", "test"),
        ("trainA", "testA", "test"),
        ("seg_train/seg_train", "seg_test/seg_test", "test"),
        ("DIV2K_train_HR", "DIV2K_valid_HR", "validation"),
        ("a/b/train/images", "a/b/valid/images", "validation"),
    ],
)
def test_the_usual_spellings(train, other, split):
    folders = [f"{top}/{name}" for top in (train, other) for name in ("bus", "train")]
    assert places(*folders) == (["", "", split, split], ["bus", "train"] * 2)
    assert places(*folders, "previews") == (["", "", split, split, ""], [*["bus", "train"] * 2, "(none)"])
    assert places(train, other) == (["", split], ["", ""])
    assert layout(*folders).given == {split}


@pytest.mark.parametrize(
    "classes",
    [
        ("train", "bus"),
        ("train", "test_tube", "valley"),
        ("train_station", "test_tube", "contest", "latest"),
        ("train", "tube", "test_tube", "flask"),
        ("valid", "invalid"),
        ("dev", "ops"),
        ("trainers", "values", "devil", "testudo"),
    ],
)
def test_classes_are_not_taken_for_splits(classes):
    assert places(*classes) == ([""] * len(classes), list(classes))
    nested = [f"{top}/{name}" for top in ("train", "test") for name in classes]
    assert places(*nested) == ([""] * len(classes) + ["test"] * len(classes), list(classes) * 2)


def test_splits_at_other_depths():
    assert places("data/train", "data/test", "stray") == (["", "test", ""], [""] * 3)
    assert places("cat/train", "cat/test", "dog/train", "owl") == (["", "test", "", ""], ["cat", "cat", "dog", "owl"])
    assert places("cat_train", "cat_test", "dog_train", "dog_test") == (["", "test"] * 2, ["cat", "cat", "dog", "dog"])
    assert places("cat", "dog", "test/cat") == (["", "", "test"], ["cat", "dog", "cat"])
    assert places("train/train", "train/val", "test")[0] == ["", "validation", "test"]
    assert places("train", "eval", "test")[0] == ["", "validation", "test"]
    assert places("test/cat", "test/dog") == (["", ""], ["cat", "dog"])


def test_a_lone_deep_test_folder_is_held_out_beside_a_drawn_split():
    found = layout("cat", "dog", "dog/test")
    assert (found.splits[::3], found.labels[::3], found.given) == (["", "", "test"], ["cat", "dog", "dog"], set())


def test_splits_in_the_names_of_files():
    assert read_layout(["train_01.jpg", "train_02.jpg", "test_01.jpg"]).splits == ["", "", "test"]
    assert not any(read_layout(["train.jpg", "test.jpg", "a.jpg", "b.jpg", "c.jpg"]).splits)
    assert not any(read_layout(["train_1.jpg", "test_tube_1.jpg"]).splits)


@pytest.mark.parametrize(
    ("folders", "named"),
    [
        (("train", "val", "test_hard"), "test_hard/"),
        (("train", "test_blurred"), "test_blurred/"),
        (("cars", "cars_test"), "cars_test/"),
        (("cat", "dog", "owl", "owl_val"), "owl_val/"),
        (("train", "test", "bus", "car"), "train/"),
        (("train/cat", "train/val", "test/cat"), "train/val/"),
        (("train/cat", "test/train", "test/val"), "test/val/"),
    ],
)
def test_an_ambiguous_layout_names_the_folder(folders, named):
    assert layout(*folders).ambiguity.startswith(named)


def test_a_folder_named_test_is_never_trained_on():
    rng, names = np.random.default_rng(0), ["train", "test", "val", "data", "cat", "dog", "test_tube"]
    for _ in range(500):
        folders = ["other", *("/".join(rng.choice(names, rng.integers(1, 4))) for _ in range(4))]
        found = layout(*folders)
        held_out = [
            split for folder, split in zip(folders, found.splits[::3], strict=True) if "test" in folder.split("/")
        ]
        assert found.ambiguity or all(held_out), folders


def test_the_keys_of_arrays():
    keys = ("x_train", "trainX", "Xtrain", "XTest", "test_images", "xval", "X_dev", "values", "latest")
    assert list(map(split_of, keys)) == [*["train"] * 3, "test", "test", "validation", "validation", "", ""]
