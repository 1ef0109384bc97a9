import json
import math

import numpy as np
import pytest
import safetensors.numpy
from projects import latentry, read
from scipy import stats
from small import fit, small

from latentry.components.likelihoods.bernoulli import Bernoulli
from latentry.components.posteriors.gaussian import DiagonalGaussian
from latentry.evaluation.gate import group_means, judge
from latentry.evaluation.selection import Rule
from latentry.evaluation.selfcheck import FROZEN, IMAGES
from latentry.evaluation.splits import bound_metrics, latent_metrics
from latentry.metrics.elbo import elbo

PROTOCOL = {"pixels": "dynamic", "measure": "mass", "shape": [1, 28, 28], "validation_images": "a"}


def result(reconstruction=80.0, kl=20.0, active_units=12, budget=None, **protocol):
    metrics = {
        "neg_elbo": reconstruction + kl,
        "reconstruction": reconstruction,
        "kl": kl,
        "active_units": active_units,
    }
    return {"protocol": PROTOCOL | protocol, "selection": {"kl_budget": budget}, "validation": metrics}


def gate(folder, baseline, candidate, status, *more):
    for name, content in (("old", baseline), ("new", candidate)):
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return latentry("gate", "--baseline", folder / "old", "--candidate", folder / "new", *more, status=status)


@pytest.mark.parametrize(
    ("candidate", "status", "words"),
    [
        (result(), 0, "| Negative ELBO | 100.00 | 100.00 | +0.00 |"),
        (result(70), 0, "holds"),
        (result(80.9), 0, "holds"),
        (result(82), 1, "rose by 2.00"),
        (result(kl=0.01), 1, "collapsed"),
        (result(active_units=0), 1, "collapsed"),
        (result(math.nan), 1, "not finite"),
        (result(-math.inf), 1, "not finite"),
        (result(60, pixels="threshold"), 2, "pixels: dynamic against threshold"),
        (result(validation_images="b"), 2, "different protocols"),
        ("{", 2, "not valid JSON"),
        ("[]", 2, "not a metrics.json"),
        (result() | {"validation": {"neg_elbo": "100"}}, 2, "not a metrics.json"),
        (result(50, 900, budget=1000), 2, "not comparable"),
        (result() | {"validation": result()["validation"] | {"neg_elbo": 80}}, 1, "not reconstruction + KL"),
    ],
)
def test_exit_statuses(candidate, status, words, tmp_path):
    assert words in gate(tmp_path, result(), candidate, status)


@pytest.mark.parametrize(
    ("budget", "candidate", "status", "words"),
    [
        (50, result(70, 40, budget=50), 0, "within a KL of 50"),
        (50, result(85, 5, budget=50), 1, "Reconstruction rose"),
        (10, result(900, budget=10), 1, "Reconstruction rose"),
        (10, result(95, 9, budget=10), 0, "holds"),
        (25, result(60, 26, budget=25), 1, "over the budget"),
        (25, result(60, 26, budget=30), 2, "not comparable"),
        (25, result(), 2, "not comparable"),
    ],
)
def test_the_baselines_budget_decides(budget, candidate, status, words, tmp_path):
    assert words in gate(tmp_path, result(budget=budget), candidate, status)


def test_accepting_replaces_only_a_baseline_and_only_with_a_sound_result(tmp_path):
    assert "not a baseline" in gate(tmp_path, "my notes", result(), 2, "--accept")
    assert (tmp_path / "old").read_text() == "my notes"
    config = {"format_version": 3, "kind": "vae", "protocol": PROTOCOL}
    assert "not a baseline" in gate(tmp_path, config, result(), 2, "--accept")
    assert read(tmp_path / "old") == config
    unsound = result() | {"validation": result()["validation"] | {"neg_elbo": 80}}
    assert "not reconstruction + KL" in gate(tmp_path, result(), unsound, 2, "--accept")
    gate(tmp_path, result(), result(budget=30), 0, "--accept")
    assert read(tmp_path / "old") == result(budget=30)


def test_the_tolerance_scales_and_can_be_set(tmp_path):
    gate(tmp_path, result(8000), result(8050), 0)
    gate(tmp_path, result(8000), result(8050), 1, "--tolerance", "10")
    gate(tmp_path, result(80), result(8050), 2, "--tolerance", "nan")


def noisy(content, std, seeds=5, metric="neg_elbo"):
    return content | {"seed_noise": {"metric": metric, "std": std, "seeds": seeds}}


@pytest.mark.parametrize(
    ("baseline", "candidate", "status", "words"),
    [
        (noisy(result(), 1), result(83), 0, "Tolerance: 3.01, from the baseline's"),
        (noisy(result(), 0.1), result(81), 1, "where 0.30 is allowed"),
        (noisy(result(), 0.1, seeds=2), result(80.8), 0, "Tolerance: 0.89"),
        (result(), noisy(result(81), 0.1), 1, "from the candidate's"),
        (result(), noisy(result(82), 10), 1, "where 1.50 is allowed"),
        (noisy(result(), 10, metric="psnr"), result(82), 1, "a default share"),
        (noisy(result(), 0.0), result(81), 0, "a default share"),
        (noisy(result(), math.inf), result(), 2, "not a metrics.json"),
        (noisy(result(), "1"), result(), 2, "not a metrics.json"),
    ],
)
def test_seed_noise_sets_the_tolerance_and_a_candidate_cannot_widen_it(baseline, candidate, status, words, tmp_path):
    assert words in gate(tmp_path, baseline, candidate, status)


def test_a_change_of_seed_alone_passes_95_times_in_100_however_few_seeds_measured_the_noise():
    rng = np.random.default_rng(0)
    for seeds in (2, 5):
        runs = 80 + 0.3 * rng.standard_normal((2000, seeds + 2))
        passes = [
            judge(noisy(result(old), np.std(rest, ddof=1), seeds), result(new)).status == 0 for old, new, *rest in runs
        ]
        assert np.mean(passes) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("worse", "margin", "status", "words"),
    [
        (3, 1, 1, "+2.00 to +4.00"),
        (3, 4, 2, "too few images"),
        (1, 2, 0, "reaches past the limit"),
        (-1, 2, 0, "holds"),
    ],
)
def test_a_rise_that_the_interval_cannot_tell_from_none_neither_passes_nor_fails(worse, margin, status, words):
    judgement = judge(result(), result(80 + worse), margins={"neg_elbo": margin})
    assert judgement.status == status
    assert words in judgement.markdown


def selected_by(metric, values, **more):
    """A result whose rule is the least of a metric, with these values for its images."""
    content = result(**more) | {"selection": {"metric": metric}, "group_means": {metric: group_means(values)}}
    content["validation"] |= {metric: values.mean(), f"{metric}_stderr": stats.sem(values)}
    return content


def test_another_metric_than_the_elbo_gets_its_own_paired_error_as_the_tolerance(tmp_path):
    rng = np.random.default_rng(0)
    old, noise = rng.uniform(0.1, 0.5, 20), stats.zscore(rng.standard_normal(20))
    baseline = selected_by("lpips", old)
    slightly_worse = old * 1.005 + 0.001 * noise  # within the ELBO's 1.5%, and far within the unpaired error
    low, high = stats.ttest_rel(slightly_worse, old).confidence_interval()
    output = gate(tmp_path, baseline, selected_by("lpips", slightly_worse), 1)
    assert f"Tolerance: {(high - low) / 2:.4g}, from the paired error over images" in output
    gate(tmp_path, baseline, selected_by("lpips", old * 1.03 + 0.05 * noise), 0)
    gate(tmp_path, baseline, selected_by("lpips", old + 1e-7), 0)
    seeds = gate(tmp_path, noisy(baseline, 0.01, metric="lpips"), selected_by("lpips", slightly_worse), 0)
    assert "from the baseline's seed noise" in seeds

    del baseline["group_means"]
    unpaired = f"Tolerance: {1.959964 * math.sqrt(2) * stats.sem(old):.4g}, from the baseline's standard error"
    assert unpaired in gate(tmp_path, baseline, selected_by("lpips", slightly_worse), 0)
    del baseline["validation"]["lpips_stderr"]
    assert "Give --tolerance" in gate(tmp_path, baseline, selected_by("lpips", old), 2)


def test_group_means_give_an_interval_that_holds_the_true_change_95_times_in_100():
    rng = np.random.default_rng(0)
    images = np.sort(rng.uniform(0, 1, 130))
    results = [selected_by("lpips", images + 0.01 * rng.standard_normal(130)) for _ in range(2000)]
    failures = [judge(old, new).status for old, new in zip(results[::2], results[1::2], strict=True)]
    assert np.mean(failures) == pytest.approx(0.025, abs=0.015)  # only the worse side fails


@pytest.mark.parametrize(
    ("kid", "reconstruction", "status", "words"),
    [(-1, 80, 0, "Tolerance of Negative ELBO: 1.50"), (1, 70, 1, "rose by 1,"), (-1, 83, 1, "Negative ELBO rose by 3")],
)
def test_a_model_selected_by_its_samples_fails_if_they_or_its_nats_regress(
    kid, reconstruction, status, words, tmp_path
):
    values = np.linspace(5, 9, 40)
    candidate = selected_by("sample_kid", values + kid, reconstruction=reconstruction)
    assert words in gate(tmp_path, selected_by("sample_kid", values), candidate, status)
    assert words in gate(tmp_path, selected_by("sample_kid", values), candidate, status, "--tolerance", 0.5)


def test_the_same_images_in_another_order_compare(tmp_path):
    baseline, renamed = (result(validation_images=key) | {"unordered": {"validation_images": "same"}} for key in "ab")
    gate(tmp_path, baseline, renamed, 0)
    gate(tmp_path, baseline, renamed | {"unordered": {"validation_images": "other"}}, 2)


def test_accepting_a_baseline(here):
    (here / "reports").mkdir()
    (here / "reports/metrics.json").write_text(json.dumps(result()))
    assert "--accept" in latentry("gate", status=2)
    latentry("gate", "--accept")
    latentry("gate")
    (here / "reports/metrics.json").write_text(json.dumps(result(kl=0)))
    latentry("gate", "--accept", status=2)
    assert read("baseline.json") == result()


def test_the_budget_rule_ranks_by_distortion_then_by_excess():
    models = [result(r, k)["validation"] for r, k in [(90, 5), (70, 10), (40, 50), (60, 11)]]
    assert sorted(range(4), key=lambda n: Rule(10).score(models[n])) == [1, 0, 3, 2]
    assert sorted(range(4), key=lambda n: Rule().score(models[n])) == [3, 1, 2, 0]
    assert Rule(1).score(result(70)["validation"]) < Rule(1).score(result(71)["validation"])  # as with a frozen encoder
    assert Rule.of(
        small(selection__rule="distortion", selection__kl_budget=2, selection__budget_per="pixel"), (3, 4, 5)
    ) == Rule(40)


def test_the_frozen_record_matches_a_separate_implementation(digits):
    """In NumPy alone, with noise of its own, so it agrees only as far as sampling allows."""
    w, rng = safetensors.numpy.load_file(FROZEN / "model.safetensors"), np.random.default_rng(0)

    def stack(h, part, layers):
        for n in layers:
            h = h @ w[f"network.{part}.{n}.weight"].T + w[f"network.{part}.{n}.bias"]
            h = h if n == layers[-1] else np.maximum(h, 0)
        return h

    x = (digits[-IMAGES:].reshape(-1, 784) > 127).astype(float)
    mean, log_variance = np.split(stack(x, "encoder", (1, 3, 5)), 2, 1)
    logits = stack(mean + np.exp(log_variance / 2) * rng.standard_normal((30, *mean.shape)), "decoder", (0, 2, 4))
    recorded = read(FROZEN / "recorded.json")
    assert recorded["kl"] == pytest.approx(
        (mean**2 + np.exp(log_variance) - 1 - log_variance).sum(1).mean() / 2, abs=1e-3
    )
    assert recorded["reconstruction"] == pytest.approx((np.logaddexp(0, logits) - x * logits).sum(2).mean(), abs=0.6)
    assert "score what they were recorded to" in latentry("selfcheck")


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (Bernoulli, "log_prob", lambda right: lambda *given: right(*given) / 784),
        (DiagonalGaussian, "kl_per_unit", lambda right: lambda q: 0 * right(q)),
        (DiagonalGaussian, "from_noise", lambda right: lambda q, noise: right(q, 0 * noise)),
        (Bernoulli, "log_prob", lambda right: lambda *given: right(*given) - 0.02),
    ],
    ids=["pixels averaged", "KL dropped", "mean scored", "slightly worse"],
)
def test_planted_faults_of_evaluation_are_caught(owner, name, fault, monkeypatch):
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))
    assert "neg_elbo is" in latentry("selfcheck", status=1)


def measure(params, train, held_out):
    vae = fit(params, train, held_out)
    bound = elbo(vae, {"images": held_out}, 2)
    return result() | {
        "model": {"latent_units": params.model.latent_size},
        "train": bound_metrics(vae, elbo(vae, {"images": train[:500]}, 2)),
        "validation": bound_metrics(vae, bound) | latent_metrics(vae, {"images": held_out}, bound),
    }


@pytest.fixture(scope="module")
def healthy(digits):
    return measure(small(train__epochs=5), digits[:3000], digits[-500:])


def test_a_much_too_small_learning_rate_is_caught(healthy, digits, tmp_path):
    slow = measure(small(train__epochs=5, train__learning_rate=6e-5), digits[:3000], digits[-500:])
    assert "Negative ELBO rose" in gate(tmp_path, healthy, slow, 1)


def test_pixels_averaged_in_the_training_loss_are_caught(healthy, digits, tmp_path):
    """That is training at beta 784."""
    averaged = measure(small(train__epochs=5, objective__beta=784), digits[:3000], digits[-500:])
    assert "collapsed" in gate(tmp_path, healthy, averaged, 1)
