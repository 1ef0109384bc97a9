"""Mistakes with a trained model that must not pass in silence."""

import pytest
import torch
from projects import REPOSITORY, refusal

import latentry
from latentry.config.schema import Model
from latentry.errors import UserError
from latentry.models.build import initial_vae


@pytest.fixture(scope="module")
def vae():
    return initial_vae(Model(network="autoencoder-kl", latent_size=2, width=4, blocks=1), (3, 16, 16), "levels", 0)


@pytest.mark.parametrize("function", [latentry.score, latentry.evaluate])
@pytest.mark.parametrize("shape", [(3, 16, 16), (16, 16, 3)])
def test_one_colour_image_is_not_taken_for_several_grey_ones(function, shape, vae):
    with pytest.raises(UserError, match="looks like one image"):
        function(vae, torch.rand(shape))


def test_size_is_given_by_name_and_can_be_one_side(vae):
    z = torch.zeros(1, 2, 8, 8)
    assert vae.decode_mean(z, size=31).shape == (1, 3, 31, 31)
    with pytest.raises(TypeError, match="by name"):
        vae.decode_mean(z, (31, 31))


def test_an_export_does_not_go_into_another_models_folder(vae, tmp_path):
    vae.save(tmp_path)
    model = REPOSITORY / "tests/fixtures/format-3/flows"
    assert "already holds a model" in refusal("pull", model, tmp_path, "--format", "onnx")
