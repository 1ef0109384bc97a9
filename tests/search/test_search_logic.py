import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from small import small

from latentry.config.schema import Tune
from latentry.config.space import read_space, used
from latentry.errors import UserError
from latentry.evaluation.selection import Rule
from latentry.record import Record
from latentry.reporting.search_plots import pairs
from latentry.search.candidates import candidates
from latentry.search.halving import advance, rungs
from latentry.search.history import TrialHistory
from latentry.search.outcome import decide

SPACE = {"objective.beta": {"low": 0.1, "high": 10, "log": True}, "model.latent_size": [2, 4, 16]}
SEARCH = Record("key", "", {}, {})


def searching(space, **changes):
    return small(**changes).model_copy(update={"space": space})


def tried(count, space, **changes):
    params = searching(space, **changes)
    return candidates(params, read_space(params), count)


def test_the_starting_params_come_first_and_the_rest_are_spread_evenly():
    choices = tried(7, SPACE)
    assert choices[0] == {"objective.beta": 1, "model.latent_size": 8}
    assert Counter(choice["model.latent_size"] for choice in choices[1:]) == {2: 2, 4: 2, 16: 2}
    assert sum(choice["objective.beta"] < 1 for choice in choices[1:]) == 3
    assert choices == tried(7, SPACE) != tried(7, SPACE, seed=1)


def test_a_small_space_is_tried_whole_and_no_run_twice():
    space = {"objective.schedule": ["constant", "linear"], "objective.warmup": [0.05, 0.5]}
    choices = [tuple(choice.values()) for choice in tried(9, space)]
    assert choices == [("linear", 0.05), ("constant", 0.05), ("linear", 0.5)]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.floats(0.05, 300), st.integers(2, 1000))
def test_halving_keeps_to_its_budget_and_ends_with_a_rival_for_the_start(budget, available):
    plan = rungs(Tune(trials="auto", budget=budget, share=None), available, 1)
    assert sum(rung.share * rung.trials for rung in plan) <= budget + 1e-6
    assert [rung.share for rung in plan] == sorted({rung.share for rung in plan})
    assert available >= plan[0].choices >= plan[-1].choices >= 2


def test_every_second_place_goes_to_a_choice_that_short_trials_underrate():
    ranked = [{"model.latent_size": z, "objective.beta": b} for z, b in [(8, 1), (8, 2), (2, 1), (32, 1), (8, 4)]]
    assert advance(ranked, 4) == [ranked[0], ranked[3], ranked[1], ranked[4]]


def finish(history, number, score):
    epoch = {"validation_neg_elbo": score, "validation_kl": 1, "progress": 1}
    history.trials[number].curves = [epoch | {"settled": False, "score": -1}, epoch | {"settled": True, "score": score}]
    history.close(number)


def searched(params, folder, score, order=0):
    """Trials end in a random order, each in a search that was resumed."""
    folder.mkdir(exist_ok=True)
    rng = random.Random(order)
    while waiting := (history := TrialHistory(params, folder, SEARCH)).unfinished():
        trial = history.trials[number := rng.choice(waiting)]
        finish(history, number, score(trial.choice, trial.params["tune.share"], trial.params["seed"]))
    return history.trials, decide(history.trials, Rule())


def test_halving_decides_alike_in_any_order_and_measures_the_noise(tmp_path):
    def score(choice, share, seed):
        return 100 + 1 / share + abs(choice["model.latent_size"] - 16) + seed / 10

    params = searching({"model.latent_size": list(range(2, 22, 2))}, tune__budget=9)
    (trials, outcome), (again, _) = (searched(params, tmp_path / str(order), score, order) for order in range(2))
    assert trials == again
    assert [(t.choice["model.latent_size"], t.params["seed"]) for t in outcome.winner] == [(16, 0), (16, 1)]
    assert (outcome.measured, outcome.std) == (True, pytest.approx(0.1 / 2**0.5))
    assert "gained 7.95 in negative ELBO" in outcome.words(Rule(), trials[0].choice)


@pytest.mark.parametrize(
    ("early", "late", "words"),
    [
        (5, 5, "gained 5.00 in negative ELBO at 33%"),
        (0.3, 0.3, "no gain beyond seed noise"),
        (9, 2, "no gain that lasts"),
    ],
)
def test_the_start_stays_unless_a_gain_is_beyond_the_noise_and_lasts(early, late, words, tmp_path):
    def score(choice, share, seed):
        return 100 - (choice["model.latent_size"] == 2) * (early if share < 0.2 else late)

    trials, outcome = searched(searching(SPACE), tmp_path, score)
    assert words in outcome.words(Rule(), trials[0].choice)
    assert outcome.winner[0].choice["model.latent_size"] == (2 if "gained" in words else 8)


def trial_of(size, means, metric="lpips"):
    results = {"score": means.mean(), f"validation_{metric}": means.mean(), "validation_kl": 1}
    curves = [{"score": means.mean(), "group_means": list(means)}]
    return Record("", "", {"tune.share": 1, "seed": 0}, {}, "FINISHED", curves, results, {"model.latent_size": size})


@pytest.mark.parametrize(("lead", "words"), [(10, "no gain beyond seed noise (± 11.3"), (40, "gained 40")])
def test_a_lead_in_samples_that_seeds_could_give_does_not_replace_the_start(lead, words):
    start = np.linspace(60, 100, 20)
    trials = [trial_of(8, start, "sample_kid"), trial_of(16, start - lead, "sample_kid")]
    decision = decide(trials, rule := Rule(metric="sample_kid"))
    assert words in decision.words(rule, trials[0].choice)
    assert decision.winner == [trials[lead == 40]]


@pytest.mark.parametrize(("gain", "scatter", "words"), [(0.001, 0.001, "gained"), (0.01, 0.1, "no gain beyond noise")])
def test_another_metric_than_the_elbo_must_gain_more_than_its_own_paired_error(gain, scatter, words):
    start = np.linspace(0.2, 0.8, 20)
    rival = start - gain + scatter * np.resize([1, -1], 20)
    decision = decide(trials := [trial_of(8, start), trial_of(16, rival)], rule := Rule(metric="lpips"))
    assert decision.error == pytest.approx(stats.sem(rival - start))
    assert words in (said := decision.words(rule, trials[0].choice)) and "paired error over images" in said


def test_with_several_seeds_the_mean_is_ranked(tmp_path):
    scores = {8: [50, 51], 2: [1, 90], 4: [40, 41]}
    params = searching({"model.latent_size": [2, 4]}, tune__search="random", tune__trials=3, tune__seeds=2)
    _, outcome = searched(params, tmp_path, lambda choice, _, seed: scores[choice["model.latent_size"]][seed])
    assert outcome.winner[0].choice == {"model.latent_size": 4}


def test_failed_trials_lose_and_if_all_fail_the_first_cause_is_given(tmp_path):
    history = TrialHistory(searching(SPACE, tune__search="random", tune__trials=2), tmp_path, SEARCH)
    history.trials[0].tags["error"] = "the first cause"
    history.close(0)
    finish(history, 1, 500)
    assert decide(history.trials, Rule()).winner == [history.trials[1]]
    history.trials[1].tags["error"], history.trials[1].results = "another", {}
    history.close(1)
    with pytest.raises(UserError, match="the first cause"):
        decide(history.trials, Rule())
    assert TrialHistory(history.params, tmp_path, SEARCH).left == 2  # the cause may have been fixed


def test_an_effect_is_shown_only_between_trials_that_use_the_param_and_differ_in_it_alone(tmp_path):
    space = {"objective.schedule": ["constant", "linear"], "objective.warmup": [0.05, 0.5]}
    trials, _ = searched(params := searching(space, tune__search="random", tune__trials=4), tmp_path, lambda *_: 1)
    linear, constant, slow = trials
    known = [(trial, used(params, trial.choice)) for trial in trials]
    assert pairs(known, "objective.warmup") == [(linear, slow)]
    assert pairs(known, "objective.schedule") == [(constant, linear), (constant, slow)]
    assert pairs(known[1:], "objective.warmup") == []


def test_asha_compares_a_trial_only_with_those_as_far_past_their_warm_ups():
    from latentry.search.asha import WarmupASHA

    def decision(name, warm, progress, score):
        result = {"warm": warm, "progress": progress, "score": score}
        return scheduler.on_trial_result(
            None, SimpleNamespace(trial_id=name, config={"number": name != "start"}), result
        )

    scheduler = WarmupASHA()
    assert [decision("good", 0.05, progress, 100) for progress in (0.2, 0.4, 0.8)] == ["CONTINUE"] * 3
    assert [decision("slow", 0.5, progress, 900) for progress in (0.2, 0.4, 0.6, 0.8)] == ["CONTINUE"] * 4
    assert [decision("slow and bad", 0.6, progress, 999) for progress in (0.7, 0.8)] == ["CONTINUE", "STOP"]
    assert decision("bad", 0.1, 0.2, 200) == "STOP"
    assert decision("start", 0.1, 0.2, 300) == "CONTINUE"
