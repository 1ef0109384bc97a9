"""When a trial carries on from a shorter one."""

import numpy as np
import pytest
from small import small

from latentry.cluster.session import Inputs
from latentry.data.crops import Crops
from latentry.data.fetched import ROW
from latentry.data.prepared import Prepared, write_prepared
from latentry.search.trial import _run

CONSTANT = {"objective__schedule": "constant", "train__rate_schedule": "constant", "data__pixels": "levels"}


@pytest.mark.parametrize(
    ("changes", "inherited"),
    [
        ({}, 0.5),
        ({"selection__rule": "probe_accuracy"}, 0.5),
        ({"objective__losses": {"patchgan": 1}, "objective__patchgan_start": 0.2}, 0),  # a share of another length
        ({"data__crops": 1}, 0),  # its epochs are twice as long, so the shorter trial ended within one
    ],
)
def test_only_the_exact_beginning_of_a_trial_is_taken_over(changes, inherited, digits, tmp_path):
    rows, members = np.zeros(12, ROW), {"train": np.arange(8), "validation": np.arange(8, 12)}
    rows["label"] = np.arange(12) % 2
    crops = Crops(digits[:8], np.arange(8, dtype=np.int32))
    write_prepared(tmp_path, digits[:12], rows, members, ["even", "odd"], crops=crops)
    (tmp_path / "short.safetensors").touch()
    params = small(**CONSTANT, train__batch_size=4, train__max_steps=4, **changes)
    config = {"changes": {}, "key": "long", "share": 1, "shorter": ("short", 0.5)}
    assert _run(config, Inputs(params, Prepared.open(tmp_path)), tmp_path)[1] == inherited
