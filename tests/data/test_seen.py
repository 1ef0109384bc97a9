"""A model's training images are found again at any size, and are unknown where its record cannot tell."""

import numpy as np
import pytest

import latentry
from latentry.data.fetched import Fetched, write_fetched
from latentry.data.preprocessing import Preprocessing
from latentry.data.seen import UNKNOWN, current_record, seen_in_training, training_record
from latentry.data.sources.array import source_from_array

SMALL, LARGE = (3, 8, 8), (3, 12, 12)
IMAGES = np.random.default_rng(0).integers(0, 256, (10, 3, 16, 16), np.uint8)


@pytest.fixture
def split(tmp_path_factory):
    def fetched(images, shape):
        write_fetched(source_from_array(images), Preprocessing(shape), folder := tmp_path_factory.mktemp("fetched"))
        return Fetched.open(folder).columns()

    return fetched


def test_an_image_is_known_at_any_size_and_as_it_was_prepared(split):
    record = training_record(train := split(IMAGES[:4], SMALL))
    for shape in (SMALL, LARGE, (1, 12, 12)):
        seen = seen_in_training(split(IMAGES[2:], shape), record, {})
        assert (seen.mask.tolist(), seen.total) == ([True] * 2 + [False] * 6, 2)
    assert seen_in_training(split(train["images"], SMALL), record, {}).total == 4
    assert seen_in_training(split(IMAGES[4:], LARGE), record, {}).total == 0


def test_an_older_record_tells_only_at_its_own_size(split):
    digests, config = split(IMAGES[:4], SMALL)["digests"], {"shape": list(SMALL)}
    small, large = split(IMAGES[2:], SMALL), split(IMAGES[2:], LARGE)
    assert seen_in_training(small, digests, config).total == 2
    assert seen_in_training(large, digests, config).total is None
    assert seen_in_training(small, None, config).total is None
    child = seen_in_training(small, digests, config | {"lineage": [{}]})  # its parent may have had another size
    assert (child.mask.sum(), child.total) == (2, None)

    for held_out, shape, total in ((small, SMALL, 3), (large, LARGE, None)):
        record = training_record(split(IMAGES[9:], shape), current_record(digests, config))
        assert seen_in_training(held_out, record, {}).total == total


def test_images_that_an_older_release_fetched_are_known_only_at_their_size(split):
    record = training_record(split(IMAGES[:4], SMALL))
    for shape, total in ((SMALL, 2), (LARGE, None)):
        assert seen_in_training(split(IMAGES[2:], shape) | {"contents": np.full(8, UNKNOWN)}, record, {}).total == total


def test_a_parent_of_another_size_hides_no_leak(digits, here, capsys):
    brief = {"model.width": 4, "train.max_steps": 1, "train.batch_size": 4}
    np.savez("parent.npz", x_train=digits[:30], x_val=digits[30:35], x_test=digits[35:40])
    np.savez("child.npz", x_train=digits[40:70], x_val=digits[27:35], x_test=digits[35:40])
    latentry.fit("parent.npz", "ladder", brief | {"data.size": 12}).save("parent")
    child = latentry.fit("child.npz", "ladder", brief | {"train.init_from": "parent", "data.size": 16})
    assert "trained on 3 of the held-out images" in capsys.readouterr().out
    assert latentry.evaluate(child, digits[25:35], {"evaluate.nll_samples": 1})["seen_in_training"] == 5
