from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from latentry.config.schema import Checks
from latentry.data.checks import Expected, run_checks
from latentry.data.expectations import expectation_runner

EXPECTED = Expected((1, 28, 28), 60, ["a", "b"])


@pytest.fixture(scope="module")
def run():
    """Runs the checks with Great Expectations, and requires pandas to agree."""
    holds = expectation_runner()

    def both(frame, expected=EXPECTED, **limits):
        results = run_checks(frame, expected, Checks(**limits), holds)
        assert results == run_checks(frame, expected, Checks(**limits))
        return results

    return both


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
    "Each training image has a known label": (changed([9], label=None), [9]),
    "Classes are balanced": (changed(slice(2, None), label="a"), []),
    "No image is in two splits": (changed([3, 55], digest=3), [3, 55]),
}


def test_a_good_manifest_passes_and_every_check_has_a_fault_below(run):
    results = run(changed([1, 2], digest=1))  # copies within a split are fine
    assert all(result.passed for result in results)
    assert {result.name for result in results} == {*FAULTS, "There are at least 20 images"}
    assert [result.name for result in results if not result.stops] == ["Classes are balanced"]


@pytest.mark.parametrize("name", FAULTS)
def test_each_expectation_can_fail_and_names_its_rows(name, run):
    frame, rows = FAULTS[name]
    assert {result.name: result.rows for result in run(frame) if not result.passed} == {name: rows}


def test_a_share_at_its_limit_passes(run):
    assert all(result.passed for result in run(changed([1, 2, 3], status="damaged")))
    assert all(result.passed for result in run(changed(slice(0, 5), brightest=0), max_blank_share=0.1))


def test_a_published_data_set_may_share_images_between_splits(run):
    assert all(one.passed for one in run(FAULTS["No image is in two splits"][0], replace(EXPECTED, published=True)))


def test_an_empty_manifest_fails(run):
    results = run(manifest().iloc[:0], Expected((None,) * 3, None, []))
    assert [result.name for result in results if not result.passed] == ["There are at least 20 images"]
