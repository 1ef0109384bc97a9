import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from latentry.anomaly.scorer import Fit, Scorer
from latentry.anomaly.statistics import NOVELTY
from latentry.errors import UserError


def rows_of(values, first=0):
    dtype = [("digest", "<i8"), ("neg_elbo", "<f4"), *((f"s{n}", "<f4") for n in range(values.shape[1]))]
    return np.asarray(np.rec.fromarrays([first + np.arange(len(values)), values[:, 0], *np.sinh(values).T], dtype))


def test_the_distance_follows_the_correlations_and_ignores_strays():
    rng = np.random.default_rng(0)
    values = rng.multivariate_normal([0, 0], [[1, 0.98], [0.98, 1]], 2000)
    probes = np.array([[1.0, 1], [1, -1]])
    along, across = Fit.of(values).distances(probes)
    assert across / along == pytest.approx((1.98 / 0.02) ** 0.5, rel=0.1)
    values[:60] = [5, -5]
    assert Fit.of(values).distances(probes)[1] > 0.7 * across


@pytest.mark.parametrize(("count", "repeats"), [(39, 25), (999, 5)])
def test_p_values_are_uniform_even_with_few_images_for_many_skewed_statistics(count, repeats):
    rng, found = np.random.default_rng(0), []
    for _ in range(repeats):
        values = rng.exponential(0.1, (count + 1000, 20)) @ rng.normal(size=(20, 20))
        found.append(Scorer(rows_of(values[:count]))(rows_of(values[count:], count)).p_value)
    assert [np.mean(np.array(found) <= level) for level in (0.05, 0.5)] == pytest.approx([0.05, 0.5], rel=0.25)


def test_novelty_is_not_lost_among_the_other_statistics_and_p_values_stay_uniform():
    values = np.random.default_rng(0).normal(size=(3000, 12))
    values[-1000:, -1] += 1.5
    rows = rows_of(values)
    plain = Scorer(rows[:1000])(rows[1000:])
    rows.dtype.names = (*rows.dtype.names[:-1], NOVELTY)
    found, new = Scorer(rows[:1000])(rows[1000:]), np.arange(2000) >= 1000
    assert roc_auc_score(new, plain.anomaly) < 0.65 < 0.8 < roc_auc_score(new, found.anomaly)
    assert (found.p_value[~new] < 0.05).mean() == pytest.approx(0.05, abs=0.02)


def test_a_reference_image_is_scored_as_if_it_were_new():
    rows = rows_of(np.random.default_rng(0).normal(size=(25, 12)))
    inside, outside = Scorer(np.concatenate([rows[::-1], rows[:5]]))(rows[:1]), Scorer(rows[1:])(rows[:1])
    assert inside.anomaly == pytest.approx(outside.anomaly)


def test_the_score_keeps_rising_where_the_p_value_stops():
    scorer = Scorer(rows_of(np.random.default_rng(0).normal(size=(199, 3)) * [1, 1, 0]))
    far = rows_of(np.array([[0, 0, 1e-6], [10, 0, 0], [-20, 0, 0], [0, 0, 60]]), 1000)
    _, anomaly, p_value = scorer(far)
    assert (np.diff(anomaly) > 0).all()
    assert p_value[0] > 0.9
    assert p_value[1:].tolist() == [1 / 200] * 3
    with pytest.raises(UserError, match="other statistics"):
        scorer(rows_of(np.zeros((1, 2))))


@pytest.mark.parametrize(
    ("count", "words"), [(1, "no p_value can be below"), (19, "no p_value can be below"), (100, "2% to 9%"), (200, "")]
)
def test_it_says_when_the_reference_is_too_small(count, words):
    scorer = Scorer(rows := rows_of(np.random.default_rng(0).normal(size=(count, 4))))
    assert words in scorer.caveat()
    assert bool(scorer.caveat()) == bool(words)
    assert np.isfinite(scorer(rows)).all()
