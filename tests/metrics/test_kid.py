import numpy as np
import pytest
import torch
from small import fit, small
from torchmetrics.image.fid import _compute_fid
from torchmetrics.image.kid import poly_kernel, poly_mmd

import latentry
from latentry.components.dinov2 import DINOV2, Dinov2, input_side
from latentry.errors import UserError
from latentry.metrics import kernel_distance
from latentry.metrics.frechet import frechet_distance
from latentry.metrics.kernel_distance import kid
from latentry.metrics.kid import Kid, random_crops


def normal(seed, *shape):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape))


def test_independent_sets_get_the_values_of_torchmetrics(monkeypatch):
    monkeypatch.setattr(kernel_distance, "VALUES_PER_BLOCK", 300)
    a, b = normal(0, 40, 6), 0.5 + 2 * normal(1, 40, 6)
    assert kid(a, b).value == pytest.approx(poly_mmd(a, b).item())
    assert frechet_distance(a, b) == pytest.approx(_compute_fid(a.mean(0), a.T.cov(), b.mean(0), b.T.cov()).item())


def test_the_error_is_that_of_leaving_out_each_image():
    a = normal(0, 7, 3, 4)
    b = 0.7 * a + normal(1, 7, 3, 4)

    def by_definition(rows):
        terms = [(a, a, 1), (b, b, 1), (a, b, -2)]
        pairs = [(i, j) for i in rows for j in rows if i != j]
        return np.mean([sum(sign * poly_kernel(x[i], y[j]).mean() for x, y, sign in terms) for i, j in pairs])

    left_out = [by_definition([row for row in range(7) if row != gone]) for gone in range(7)]
    assert kid(a, b, paired=True) == pytest.approx((by_definition(range(7)), np.sqrt(6 * np.var(left_out))))


@pytest.mark.parametrize("paired", [False, True])
def test_few_images_of_alike_crops_give_no_bias_and_an_error_that_matches_the_scatter(paired):
    def features(seed, count, crops):
        a, other = (normal([seed, k], count, 1, 4) + 0.3 * normal([seed, k, 1], count, crops, 4) for k in (1, 2))
        return a, (a if paired else other[: count * 2 // 3]) * 0.8 + 0.7

    values, errors = np.array([kid(*features(seed, 17, 4), paired) for seed in range(300)]).T
    truth = kid(*features(0, 3000, 1), paired)
    assert abs(values.mean() - truth.value) < 3 * np.hypot(values.std() / np.sqrt(300), truth.stderr)
    assert 0.9 < np.sqrt(np.mean(errors**2)) / values.std() < 1.4


def test_perfect_reconstructions_get_0_and_two_images_are_refused():
    a = normal(0, 5, 2, 4)
    assert kid(a, a, paired=True) == (0, 0)
    with pytest.raises(UserError, match="at least 3 images"):
        kid(a, a[:2])


def test_crops_keep_the_resolution_and_reach_every_position():
    crops = random_crops(torch.arange(65 * 66.0).view(1, 1, 65, 66), 100, np.random.default_rng(0))
    assert crops.shape == (1, 100, 1, 64, 64)
    assert set(crops[0, :, 0, 0, 0].tolist()) == {0, 1, 2, 66, 67, 68}
    assert [input_side(side, side) for side in (28, 64, 128, 1024)] == [98, 98, 126, 224]


def test_the_teachers_quicker_layers_give_timms_features(feature_networks):
    x = torch.rand(3, 3, 98, 98, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        assert torch.allclose(Dinov2().network(x), DINOV2.load(dynamic_img_size=True)(x), atol=1e-5)


def test_lpips_of_a_large_set_is_that_of_images_at_even_steps(feature_networks, digits):
    vae = fit(small(data__pixels="levels", train__epochs=1), digits[:128], digits[-8:])
    asked = {"evaluate.metrics": ["lpips"], "evaluate.nll_samples": 1, "evaluate.elbo_samples": 1}
    large, some = (latentry.evaluate(vae, digits[:1000:step], params=asked) for step in (1, 2))
    assert (large["images"], large["lpips_images"], large["lpips"]) == (1000, 500, some["lpips"])
    assert "lpips_images" not in some and large["psnr"] != some["psnr"]


def test_evaluate_says_which_metric_it_could_not_measure(feature_networks, digits, capsys):
    vae = fit(small(data__pixels="levels", train__epochs=1), digits[:128], digits[-8:])
    found = latentry.evaluate(vae, digits[200:210], params={"evaluate.metrics": ["mixture_kid", "kid"]})
    assert "kid" in found and capsys.readouterr().out.count("is left out") == 1 and "mixture_kid" not in found


def test_the_metric_is_the_same_at_any_batch_size(feature_networks):
    x, found = torch.rand(9, 1, 70, 64, generator=torch.Generator().manual_seed(0)), []
    for size in (1, 4):
        metric = Kid((1, 70, 64), 9, kid_images=5)
        for some in x.split(size):
            metric(some, some**2)
        found.append(metric.results())
    assert list(found[0]) == ["kid"] and len(found[0]["kid"]) == 5 and found[0]["kid"].mean() > 0
    assert found[0]["kid"] == pytest.approx(found[1]["kid"], rel=1e-3)


def test_frechet_is_given_only_where_there_are_enough_images(feature_networks, digits):
    vae = fit(small(data__pixels="levels", train__epochs=1, selection__rule="kid"), digits[:128], digits[-8:])
    asked = {"evaluate.metrics": ["kid"], "evaluate.nll_samples": 1, "evaluate.elbo_samples": 1}
    found = [latentry.evaluate(vae, digits[200 : 200 + count], params=asked) for count in (2, 20, 1000)]
    assert [("kid" in one, "frechet_dinov2" in one) for one in found] == [(False, False), (True, False), (True, True)]
    assert found[2]["kid"] > 3 * found[2]["kid_stderr"] > 0
    with pytest.raises(UserError, match="needs more validation images than 2"):
        fit(small(data__pixels="levels", train__epochs=1, selection__rule="kid"), digits[:128], digits[-2:])
