import numpy as np
import pytest
import torch
from small import fit, small, split_of, stirred, vae_run

import latentry
from latentry.components.distributions import seeded
from latentry.components.samplers.flow_matching import FlowMatching
from latentry.components.samplers.mixture import Mixture
from latentry.config.combinations import check_components
from latentry.config.schema import Model
from latentry.errors import UserError
from latentry.metrics.elbo import elbo
from latentry.tracking.serving import Served
from latentry.training.sampler import fit_sampler, quick_sampler


@pytest.mark.parametrize("cls", [Mixture, FlowMatching])
def test_a_sampler_learns_the_modes_of_each_class(cls):
    """The first class has a quarter of its mass at -3 and the rest at 3. The second is at 8 on the other axis."""
    labels = (torch.arange(120) >= 80).long()
    centres = torch.tensor([[-3.0, 0]] * 20 + [[3.0, 0]] * 60 + [[0, 8.0]] * 40)
    with seeded(0), torch.no_grad():
        (sampler := cls((2,), 2)).fit(centres + 0.3 * torch.randn(8, 120, 2), labels)
        noise = torch.randn(600, sampler.noise_size((2,)))
        first, second = (sampler(noise, torch.full((600,), label)) for label in (0, 1))
    assert (first[:, 0] < 0).float().mean() == pytest.approx(0.25, abs=0.07)
    assert (first[:, 0].abs() - 3).abs().median() < 0.4
    assert second.mean(0).tolist() == pytest.approx([0, 8], abs=0.25)
    assert second.std(0).tolist() == pytest.approx([0.3, 0.3], abs=0.15)


@pytest.fixture
def trained(digits, digit_labels):
    """A model of zeros and ones, and its training split."""
    rows = np.flatnonzero(digit_labels < 2)[:200]
    train = split_of(digits[rows], digit_labels[rows])
    return fit(small(train__epochs=6), train["images"], train["images"][:8]), train


def test_one_model_embeds_without_labels_and_samples_a_class(trained, tmp_path):
    vae, train = trained
    before = elbo(vae, train).terms()
    fit_sampler(vae, Model(sampler="mixture"), train, ["zero", "one"], 0)
    vae.save(tmp_path)
    loaded = latentry.load(tmp_path)
    assert (loaded.classes, loaded.sample_classes.names) == ([], ("zero", "one"))
    assert elbo(loaded, {"images": train["images"]}).terms() == before
    assert torch.equal(loaded.sample(5, 0), vae.sample(5, 0))
    means = torch.stack([torch.tensor(train["images"][train["labels"] == n].mean(0) / 255).float() for n in (0, 1)])
    for number, name in enumerate(["zero", "one"]):
        nearest = torch.cdist(loaded.sample(50, 0, labels=name).flatten(1), means.flatten(1)).argmin(1)
        assert (nearest == number).float().mean() > 0.9
    assert loaded.sample(50, 0, 0.1, "one").std(0).mean() < loaded.sample(50, 0, 1, "one").std(0).mean()
    with pytest.raises(ValueError, match="no class 'two'"):
        loaded.sample(1, labels="two")


def test_classes_of_a_few_images_each_are_not_learned(trained):
    vae, train = trained
    fit_sampler(vae, Model(sampler="mixture"), train | {"labels": np.arange(200) // 2}, list(map(str, range(100))), 0)
    assert not vae.sample_classes


def test_the_sampler_of_a_validation_leaves_no_trace(trained):
    vae, train = trained
    keys, about, samples = set(vae.state_dict()), dict(vae.about), vae.sample(3, 0)
    with quick_sampler(vae, Model(sampler="flow-matching"), train):
        assert not torch.equal(vae.sample(3, 0), samples)
    assert (set(vae.state_dict()), vae.about) == (keys, about)
    assert torch.equal(vae.sample(3, 0), samples)


def test_a_sampler_that_does_not_suit_the_latents_is_refused():
    with pytest.raises(UserError, match=r"model\.sampler mixture needs one vector of latents"):
        check_components(small(model__network="conv-grid", model__sampler="mixture"))


@pytest.mark.parametrize("conditional", [False, True])
@pytest.mark.parametrize("labels", [None, ["b", "a", "b"]])
def test_a_served_batch_gives_each_seed_its_own_image(conditional, labels, digits):
    params, classes = small(model__sampler="mixture", model__conditional=conditional), np.arange(40) % 2
    vae = stirred(vae_run(params, digits[:40], digits[:4], classes, classes[:4], class_names="ab").vae, 0.1).eval()
    fit_sampler(vae, params.model, split_of(digits[:40], classes), "ab", 0)
    seeds = np.array([7, 3, 8], np.float32).reshape(-1, 1, 1, 1)
    found = Served(vae).predict(seeds, {"operation": "sample", "labels": labels or []})
    each = [vae.sample(1, int(seed), labels=labels and labels[row]) for row, seed in enumerate(seeds.flat)]
    assert np.allclose(found, torch.cat(each), atol=1e-4)
    assert not np.allclose(found[0], found[2], atol=1e-2)
