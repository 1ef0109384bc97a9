"""A conditional denoiser, and classifier-free guidance."""

import json
import re
from types import SimpleNamespace

import pytest
import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from small import stirred

from latentry.config.resolve import replaced_by_parent, with_parents_model
from latentry.config.schema import Model, Params
from latentry.diffusion.denoiser import LatentDiffusion, Transformer, transformer_settings
from latentry.diffusion.pipeline import euler
from latentry.diffusion.plan import DenoiserPlan
from latentry.export.diffusers import write_diffusers
from latentry.models.build import initial_vae
from latentry.models.classes import NO_CLASSES, Classes
from latentry.project.fingerprints import users_fingerprint
from latentry.training.run import TrainingRun

CLASSES = Classes(tuple(f"kind {number}" for number in range(11)), tuple(range(1, 12)))  # "10" sorts before "2"


@pytest.mark.parametrize("guidance", [0, 1, 3])
def test_guidance_scales_the_distance_from_no_label(guidance):
    """For classes that are N(mean, 1) about a mean of 0 without a label, guided samples are N(guidance * mean, 1)."""
    means = torch.tensor([1.0, -2, 0])

    def exact(latents, timesteps, labels):
        t, mean = timesteps[0] / 1000, means[labels].view(-1, 1, 1, 1)
        return SimpleNamespace(sample=(2 * t - 1) / (t**2 + (1 - t) ** 2) * (latents - (1 - t) * mean) - mean)

    exact.dtype, exact.config = torch.float32, SimpleNamespace(sample_size=64, num_embeds_ada_norm=2)
    noise = torch.randn(2, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    sampled = euler(exact, FlowMatchEulerDiscreteScheduler(), noise, 200, torch.tensor([0, 1]), guidance)
    assert sampled.mean((1, 2, 3)).tolist() == pytest.approx([guidance, -2 * guidance], abs=0.06)


def test_a_tenth_of_training_examples_lose_their_label():
    data = {"posteriors": torch.ones(2000, 2, 1, 4, 4), "labels": torch.full((2000,), 3)}
    plan = DenoiserPlan(Params().replace({"denoiser.width": 4}), data, data, 0, 1, CLASSES)
    labels = plan.batch(data, torch.Generator().manual_seed(0))["labels"]
    assert set(labels.tolist()) == {3, 11}
    assert (labels == 11).float().mean().item() == pytest.approx(0.1, abs=0.02)


def test_the_export_gives_our_samples_of_each_class(tmp_path, monkeypatch):
    model = Model(network="autoencoder-kl", latent_size=2, width=4, blocks=1, conditional=True)
    vae = initial_vae(model, (1, 16, 16), "levels", 0, classes=CLASSES).eval()
    vae.about |= {"latents": {"mean": 0.5, "std": 3.0}, "weights_sha256": "0"}
    ours = LatentDiffusion(
        stirred(Transformer(transformer_settings(vae.latent_shape, 4, 1), classes=CLASSES), 0.1).eval(), vae
    )
    write_diffusers(ours, tmp_path / "out", "pair")
    monkeypatch.setattr("diffusers.utils.dynamic_modules_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    code = re.search(r"```python\n(.*?)```", (tmp_path / "out/README.md").read_text(), re.DOTALL)[1]
    exec(code.replace("path/to/this/folder", str(tmp_path / "out")).replace("steps=50", "steps=1"), names := {})
    assert (names["pipeline"].classes, len(names["images"]), vae.classes) == (list(CLASSES.names), 4, [])
    names["pipeline"].save_pretrained(tmp_path / "again")
    assert json.loads((tmp_path / "again/model_index.json").read_text())["id2label"]["10"] == "kind 10"

    found = []
    for labels, guidance in ((None, {}), (["kind 10", "kind 2"], {}), ("kind 2", {}), (2, {"guidance": 4})):
        generator, theirs = torch.Generator().manual_seed(1), {f"{key}_scale": x for key, x in guidance.items()}
        found.append(names["pipeline"](2, 3, generator, "pt", labels, **theirs).images)
        ours.sampler.steps, ours.sampler.guidance = 3, guidance.get("guidance", 2)
        torch.testing.assert_close(found[-1], ours.sample(2, 1, labels=labels), atol=1e-4, rtol=0)
    assert (torch.stack(found).diff(dim=0).abs().flatten(1).amax(1) > 0.01).all()
    with pytest.raises(ValueError, match="kind 0, kind 1"):
        names["pipeline"](class_labels="cow")


def test_the_param_reaches_the_denoiser_past_a_plain_autoencoder():
    params, parent = Params().replace({"model.conditional": True}), {"network": "autoencoder-kl"}
    assert users_fingerprint("denoiser", params) != users_fingerprint("denoiser", Params())
    assert with_parents_model(params, parent).model.conditional
    assert "model.conditional" not in replaced_by_parent(params, parent)
    assert not with_parents_model(params, {"network": "mlp"}).model.conditional


def test_a_denoiser_keeps_its_latest_weights_whose_loss_is_within_a_tenth_of_the_least():
    data = {"posteriors": torch.rand(8, 2, 2, 4, 4, generator=torch.Generator().manual_seed(0))}
    params = Params().replace({"denoiser.width": 4, "denoiser.steps": 5, "denoiser.batch_size": 8})
    plan, losses = DenoiserPlan(params, data, data, 0, 1, NO_CLASSES), iter([2, 1, 1.05, 1.09, 1.12])
    plan.validate = lambda: (loss := next(losses), {"loss": loss})
    run = TrainingRun([plan], 0)
    assert len(list(run.epochs())) == 5 and run.best["score"] == 1.09
