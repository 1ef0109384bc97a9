"""Exports to ONNX give torch's answers in onnxruntime. Each graph takes seconds to trace, so the models are tiny."""

import contextlib
import json
import re
import shutil

import numpy as np
import pytest
import torch
from projects import REPOSITORY, latentry, refusal
from small import small, stirred

import latentry as package
from latentry.config.components import sampler_of
from latentry.config.schema import Model
from latentry.diffusion.denoiser import Transformer, load_any, save_denoiser, transformer_settings
from latentry.export.onnx_graph import checked_graph
from latentry.models.build import add_sampler, initial_vae
from latentry.models.classes import NO_CLASSES, Classes

pytestmark = pytest.mark.slow
FIXTURES, PETS = REPOSITORY / "tests/fixtures", Classes(("cat", "dog", "eel"), (1, 1, 1))
OWN = """
import torch

class Normal(torch.nn.Module):
    def forward(self, encoded):
        mean, log_scale = encoded.view({batch}, 2, -1).unbind(1)
        return torch.distributions.Normal(mean, log_scale.exp())
"""


def save(shape, classes=NO_CLASSES, **model):
    params = small(**{f"model__{key}": value for key, value in model.items()}, model__conditional=bool(classes))
    stirred(initial_vae(params.model, shape, "levels", 0, classes=classes), 0.05).save("model")
    return "model"


def run_readme():
    names = {}
    with contextlib.chdir("out"), open("README.md") as readme:  # noqa: PTH123
        for code in re.findall(r"```python\n(.*?)```", readme.read().partition("## In latentry")[0], re.DOTALL):
            exec(code, names)
    return names


@torch.no_grad()
def assert_same_as_torch(vae):
    names = run_readme()
    encoder, decoder = names["encoder"], names["decoder"]
    assert names["centres"].shape == (4, *vae.latent_shape)
    for session, first in ((encoder, "images"), (decoder, "latents")):
        assert [one.name for one in session.get_inputs()] == [first, *["labels"] * bool(vae.classes)]
        assert {one.shape[0] for one in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
        assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == vae.classes
    for count in (1, 33):
        x = np.random.default_rng(count).random((count, *vae.shape), np.float32)
        labels = {"labels": (np.arange(count) + 1) % len(vae.classes)} if vae.classes else {}
        q, (centres, deviations) = vae.encode(x, **labels), encoder.run(None, {"images": x} | labels)
        (images,) = decoder.run(None, {"latents": centres} | labels)
        for theirs, ours in ((centres, q.centre), (deviations, q.stddev), (images, vae.reconstruct(x, **labels))):
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["format-1/conv", "format-3/vq-vae", "format-3/flows"])
def test_a_saved_model_exports_without_this_machines_paths(name, here):
    assert "of torch's" in latentry("pull", FIXTURES / name, "out", "--format", "onnx")
    assert_same_as_torch(package.load(FIXTURES / name))
    assert not any(b".py" in graph.read_bytes() for graph in here.glob("out/*.onnx"))


def test_the_autoencoder_for_diffusion_exports(here):
    latentry("pull", save((3, 8, 8), network="autoencoder-kl", width=4), "out", "--format", "onnx")
    assert_same_as_torch(package.load("model"))


@pytest.mark.parametrize("network", ["mlp", "ladder"])
def test_a_conditional_model_takes_labels(network, here):
    latentry("pull", save((3, 7, 6), PETS, network=network, width=4, skip=network == "mlp"), "out", "--format", "onnx")
    assert_same_as_torch(package.load("model"))


def test_a_denoiser_comes_with_its_autoencoder_and_its_readme_samples_as_torch_does(here, monkeypatch):
    autoencoder = FIXTURES / "format-3/autoencoder-kl"
    settings = transformer_settings(package.load(autoencoder).latent_shape, 4, 1)
    save_denoiser(stirred(Transformer(settings, PETS)), autoencoder, here / "model")
    latentry("pull", "model", "out", "--format", "onnx")
    assert_same_as_torch(model := load_any(here / "model"))
    samples, rng = run_readme()["samples"], np.random.default_rng(0)
    monkeypatch.setattr(
        torch, "randn", lambda shape, **_: torch.from_numpy(rng.standard_normal(tuple(shape), np.float32))
    )
    with torch.no_grad():
        np.testing.assert_allclose(samples, model.sample(4, labels=0), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("name", "classes"), [("mixture", PETS), ("flow-matching", NO_CLASSES)])
def test_a_sampler_exports_and_its_readme_samples_as_torch_does(name, classes, here):
    vae = package.load(save((1, 4, 4), network="mlp", width=4))
    sampler = add_sampler(vae, sampler_of(Model(sampler=name)), classes)
    labels = torch.arange(60) % max(1, len(classes))
    sampler.fit(torch.randn(2, 60, *vae.latent_shape) + 3 * labels[:, None] + 1, labels)
    vae.save("model")
    latentry("pull", "model", "out", "--format", "onnx")
    names = run_readme()
    noise, labels = torch.from_numpy(names["noise"]), torch.arange(4) % max(1, len(classes))
    with torch.no_grad():
        np.testing.assert_allclose(names["samples"], vae.decode_mean(sampler(noise, 0 * labels)), atol=1e-4)
        (latents,) = names["sampler"].run(
            None, {"noise": noise.numpy()} | ({"labels": labels.numpy()} if classes else {})
        )
        np.testing.assert_allclose(latents, sampler(noise, labels), atol=1e-4)


def test_a_users_component_exports_or_is_named(here):
    (here / "free_batch.py").write_text(OWN.format(batch="encoded.shape[0]"))
    latentry(
        "pull", save((1, 4, 4), network="mlp", posterior="free_batch:Normal"), "out", "--format", "onnx", "--trust"
    )
    assert_same_as_torch(package.load("model", trust=True))
    shutil.rmtree("out")
    (here / "fixed_batch.py").write_text(OWN.format(batch="len(encoded)"))
    save((1, 4, 4), network="mlp", posterior="fixed_batch:Normal")
    said = refusal("pull", "model", "out", "--format", "onnx", "--trust")
    assert "model.posterior fixed_batch:Normal" in said and "x.shape[0]" in said
    assert not (here / "out").exists()


def test_a_pixelcnn_says_that_it_cannot(here):
    assert "model.pixelcnn samples" in refusal("pull", FIXTURES / "format-3/vamp", "out", "--format", "onnx")
    assert not (here / "out").exists()


def test_a_graph_that_differs_from_torch_is_refused():
    class Noisy(torch.nn.Module):
        def forward(self, x):
            return (x + torch.rand_like(x),)

    with pytest.raises(ValueError, match="differs from torch"):
        checked_graph(Noisy(), {"x": torch.zeros(7, 50)}, ["y"], {})
