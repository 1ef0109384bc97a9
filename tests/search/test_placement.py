import pytest
from small import small

from latentry.cluster.placement import place_trials
from latentry.search.ray_tune import _resources


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_trials_that_reserve_no_gpu_train_on_the_cpu(device):
    params = small(train__device=device, cluster__gpus_per_trial=0)
    assert place_trials(params).applied(params).train.device == "cpu"


@pytest.mark.parametrize(("device", "gpus"), [("cuda", 0.25), ("mps", 0.25), ("cpu", 0)])
def test_a_placed_trial_reserves_the_gpu_that_it_uses(device, gpus):
    assert _resources(small(train__device=device))["GPU"] == gpus
