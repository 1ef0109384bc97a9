import random
from collections import Counter
from types import SimpleNamespace

import pytest
from small import small

from latentry.config.space import read_space
from latentry.errors import UserError
from latentry.record import Record
from latentry.search.candidates import candidates
from latentry.search.history import TrialHistory

SPACE = {"objective": {"beta": {"low": 0.1, "high": 10, "log": True}}, "model": {"latent_size": [2, 4, 16]}}


def tried(**changes):
    params = small(**changes)
    return candidates(params, read_space(params))


def test_the_untuned_params_come_first_and_the_rest_are_spread_evenly():
    choices = tried(tune__trials=7, tune__space=SPACE)
    assert choices[0] == {"objective.beta": 1, "model.latent_size": 8}
    assert Counter(choice["model.latent_size"] for choice in choices[1:]) == {2: 2, 4: 2, 16: 2}
    assert sum(choice["objective.beta"] < 1 for choice in choices[1:]) == 3
    assert choices == tried(tune__trials=7, tune__space=SPACE) != tried(tune__trials=7, tune__space=SPACE, seed=1)


def test_a_small_space_is_tried_whole_and_no_run_twice():
    space = {"objective": {"schedule": ["constant", "linear"], "warmup": [0.05, 0.5], "beta": None}}
    choices = [tuple(choice.values()) for choice in tried(tune__trials=9, tune__space=space)]
    assert choices == [("linear", 0.05), ("constant", 0.05), ("linear", 0.5)]


def finish(history, number, score):
    figures = dict.fromkeys(["validation_neg_elbo", "validation_reconstruction", "validation_kl"], score)
    epoch = figures | {"validation_active_units": 1, "progress": 1}
    history.trials[number].curves = [epoch | {"settled": False, "score": -1}, epoch | {"settled": True, "score": score}]
    history.close(number)


@pytest.mark.parametrize("order", range(3))
def test_the_winner_has_the_best_mean_whatever_the_order(order, tmp_path):
    params, search = small(tune__trials=3, tune__seeds=2, tune__space=SPACE), Record("key", "", {}, {})
    scores = [1, 9, 4, 4, 5, 3]  # the second choice ties with the third, and comes first
    for number in random.Random(order).sample(range(6), 6):
        finish(TrialHistory(params, tmp_path, search), number, scores[number])  # each by a search that was resumed
    history = TrialHistory(params, tmp_path, search)
    assert (history.left, history.winner()) == (0, history.trials[2])


def test_failed_trials_lose_and_if_all_fail_the_first_cause_is_given(tmp_path):
    history = TrialHistory(small(tune__trials=2, tune__space=SPACE), tmp_path, Record("key", "", {}, {}))
    history.trials[0].tags["error"] = "the first cause"
    history.close(0)
    finish(history, 1, 500)
    assert history.winner() is history.trials[1]
    history.trials[1].tags["error"], history.trials[1].results = "another", {}
    history.close(1)
    with pytest.raises(UserError, match="the first cause"):
        history.winner()
    assert TrialHistory(history.params, tmp_path, history.search).left == 2  # the cause may have been mended


def test_asha_spares_a_trial_in_its_warm_up():
    from latentry.search.ray_tune import PatientASHA

    scheduler, (good, bad) = PatientASHA(), (SimpleNamespace(trial_id=name) for name in "ab")
    for trial in (good, bad):
        scheduler.on_trial_add(None, trial)
    for percent in (20, 40):
        scheduler.on_trial_result(None, good, {"percent": percent, "score": 100, "judged": True})
    assert scheduler.on_trial_result(None, bad, {"percent": 20, "score": 900, "judged": False}) == "CONTINUE"
    assert scheduler.on_trial_result(None, bad, {"percent": 40, "score": 900, "judged": True}) == "STOP"
