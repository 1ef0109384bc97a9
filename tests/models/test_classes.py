import numpy as np
import pytest
import torch
from small import split_of, stirred

import latentry
from latentry.config.check import check_params
from latentry.config.recipes import recipe_params
from latentry.config.schema import Model
from latentry.errors import UserError
from latentry.metrics.elbo import elbo
from latentry.metrics.nll import nll
from latentry.models.build import initial_vae
from latentry.models.classes import Classes

PETS = Classes(("cat", "dog", "eel"), (30, 10, 0))
MODELS = {
    "mlp": {"network": "mlp"},
    "conv": {"network": "conv", "skip": True, "posterior": "iaf"},
    "conv-grid": {"network": "conv-grid"},
    "ladder": {"network": "ladder"},
    "hierarchy": {"network": "residual-mlp", "hierarchy": 2},
    "categorical": {"network": "mlp", "posterior": "categorical"},
    "vamp": {"network": "mlp", "prior": "vamp"},
}


def conditional(classes=PETS, **model):
    model = Model(**{"latent_size": 4, "width": 8, "blocks": 1, "conditional": True} | model)
    return stirred(initial_vae(model, (1, 8, 8), "levels", 0, classes=classes), 0.05).eval()


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@torch.no_grad()
def test_each_image_is_scored_with_its_own_label_at_any_batch_size(model, tmp_path):
    conditional(**model).save(tmp_path)
    vae, labels = latentry.load(tmp_path), np.array([0, 1, 1, 0, 1])
    images = np.random.default_rng(0).integers(256, size=(5, 1, 8, 8), dtype=np.uint8)
    assert vae.classes == ["cat", "dog", "eel"]
    for score in (
        lambda labels=None, **k: elbo(vae, split_of(images, labels), 3, **k).neg_elbo,
        lambda labels=None, **k: nll(vae, split_of(images, labels), 3, **k),
    ):
        as_cats, as_dogs = (score(labels=np.full(5, label)) for label in (0, 1))
        assert (abs(as_cats - as_dogs) > 1e-3).all()
        for batch_size in (2, 7, 64):
            found = score(labels=labels, batch_size=batch_size)
            np.testing.assert_allclose(found, np.where(labels, as_dogs, as_cats), rtol=1e-5)
    x = torch.from_numpy(images) / 255
    assert not torch.equal(vae.encode(x, "cat").mean, vae.encode(x, "dog").mean)
    outputs = vae.outputs(x, torch.zeros(1, 5, *vae.latent_shape), torch.from_numpy(labels))
    torch.testing.assert_close(vae.decode(outputs.latents, labels).log_prob(x), -outputs.distortion[0])


def test_a_seed_holds_the_latents_and_a_label_is_a_name_or_a_place():
    vae = conditional()
    cats, dogs = vae.sample(2, 5, labels="cat"), vae.sample(2, 5, labels=1)
    assert not torch.equal(cats, dogs)
    for labels in (torch.tensor([0, 1]), ["cat", "dog"], np.array([0, 1], np.uint8)):
        torch.testing.assert_close(vae.sample(2, 5, labels=labels), torch.stack([cats[0], dogs[1]]))


def test_without_labels_classes_are_sampled_as_often_as_in_training():
    labels = PETS.to_sample(None, 4000, torch.Generator().manual_seed(0))
    assert (labels.bincount(minlength=3) / 4000).tolist() == pytest.approx([0.75, 0.25, 0], abs=0.02)


@pytest.mark.parametrize("labels", [None, "cow", ["cat", "cow"], 3, -1, torch.tensor([0.0, 1.0]), [True, False]])
def test_a_missing_or_unknown_label_gets_the_list_of_classes(labels):
    with pytest.raises(ValueError, match="cat, dog, eel"):
        conditional().reconstruct(torch.zeros(2, 1, 8, 8), labels)


def test_labels_that_cannot_be_obeyed_are_refused():
    with pytest.raises(ValueError, match="each of the 3 images"):
        conditional().sample(3, labels=[0, 1])
    with pytest.raises(ValueError, match="'eel' had no training images"):
        conditional().sample(3, labels="eel")
    with pytest.raises(ValueError, match=r"model\.conditional"):
        conditional(Classes()).sample(3, labels=0)


def test_a_sources_labels_are_matched_by_name():
    assert PETS.matched(np.array([2, 1, 2]), ["ant", "dog", "eel"]).tolist() == [2, 1, 2]
    assert PETS.matched(np.array([1, 0]), ["dog", "eel"]).tolist() == [2, 1]
    assert PETS.matched(np.array([1, 0]), ["0", "2"]).tolist() == [2, 0]
    assert Classes(("1", "2"), (1, 1)).matched(np.array([1, 0]), ["1", "2"]).tolist() == [1, 0]
    for labels, names in (([0], ["ant"]), ([0], ["3"]), ([-1], [])):
        with pytest.raises(UserError, match="cat, dog, eel"):
            PETS.matched(np.array(labels), names)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model.conditional": True, "model.network": "conv-grid", "model.posterior": "codebook"}, "conditional needs"),
        ({"model.conditional": [False, True]}, "do not compare"),
    ],
)
def test_params_that_cannot_work_with_classes_are_refused(changes, cause):
    with pytest.raises(UserError, match=cause):
        check_params(recipe_params("reference", changes))


OWN_NETWORK = """
from torch import nn

class Linear(nn.Module):
    def __init__(self, encoder_outputs, decoder_inputs, output_shape):
        super().__init__()
        self.encode = nn.Sequential(nn.Flatten(), nn.Linear(64, encoder_outputs))
        self.decode = nn.Sequential(nn.Linear(decoder_inputs, 64 * output_shape[0]), nn.Unflatten(1, output_shape))

class Fixed(Linear):
    def __init__(self, encoder_outputs, latent_size, output_shape):
        super().__init__(encoder_outputs, latent_size, output_shape)
"""


def test_a_users_network_is_conditional_without_knowing_it(here):
    (here / "my_linear_network.py").write_text(OWN_NETWORK)
    (vae := conditional(network="my_linear_network:Linear")).save("saved")
    cats, dogs = (latentry.load("saved", trust=True).sample(1, 0, labels=name) for name in ("cat", "dog"))
    assert torch.equal(cats, vae.sample(1, 0, labels="cat"))
    assert not torch.equal(cats, dogs)
    with pytest.raises(UserError, match="`decoder_inputs` include the class"):
        conditional(network="my_linear_network:Fixed")
