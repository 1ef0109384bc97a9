from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from latentry.config.schema import Checks
from latentry.data.expectations import Expected, run_suite

EXPECTED = Expected((1, 28, 28), 60, ["a", "b"])


def manifest():
    columns = {"status": "ok", "channels": 1, "height": 28, "width": 28, "darkest": 0, "brightest": 255}
    split = np.repeat(["train", "validation", "test"], [40, 10, 10])
    return pd.DataFrame(columns | {"split": split, "label": ["a", "b"] * 30, "digest": range(60)})


def changed(rows, **values):
    frame = manifest()
    for column, value in values.items():
        frame.loc[rows, column] = value
    return frame


FAULTS = {
    "Files are readable": (changed([1, 2, 3, 4], status="damaged"), [1, 2, 3, 4]),
    "The data set is complete": (manifest().iloc[1:], []),
    "No split is empty": (changed(slice(50, None), split="train"), []),
    "Images are 1 x 28 x 28": (changed([7], width=27), [7]),
    "Pixels run from 0 to 255": (changed(slice(None), brightest=1), []),
    "Images are not blank": (changed([5, 6], brightest=0), [5, 6]),
    "Each image has a known label": (changed([9], label=None), [9]),
    "Classes are balanced": (changed(slice(2, None), label="a"), []),
    "No image is in two splits": (changed([3, 55], digest=3), [3, 55]),
}


def test_a_good_manifest_passes_and_every_check_has_a_fault_below():
    outcomes = run_suite(changed([1, 2], digest=1), EXPECTED, Checks())  # copies within a split are fine
    assert all(outcome.passed for outcome in outcomes)
    assert {outcome.name for outcome in outcomes} == {*FAULTS, "There are at least 20 images"}


@pytest.mark.parametrize("name", FAULTS)
def test_each_expectation_can_fail_and_names_its_rows(name):
    frame, rows = FAULTS[name]
    assert {o.name: o.rows for o in run_suite(frame, EXPECTED, Checks()) if not o.passed} == {name: rows}


def test_a_published_data_set_may_share_images_between_splits():
    outcomes = run_suite(FAULTS["No image is in two splits"][0], replace(EXPECTED, published=True), Checks())
    assert all(outcome.passed for outcome in outcomes)


def test_an_empty_manifest_fails():
    outcomes = run_suite(manifest().iloc[:0], Expected((None,) * 3, None, []), Checks())
    assert [outcome.name for outcome in outcomes if not outcome.passed] == ["There are at least 20 images"]
