"""Unlike models through every stage and command."""

import numpy as np
import pytest
import torch
from PIL import Image
from projects import latentry, make_project, read, stages

from latentry import load
from latentry.tracking.serving import Served

SMALL = ("model.latent_size=6", "model.latent_width=16", "train.epochs=2", "train_2d.steps=2")
MODELS = {
    "vq-vae": (
        ("model.network=conv-grid", "model.width=8", "model.posterior=codebook", "model.prior=autoregressive"),
        ("of codes used", "NLL at most"),
        ("Codes used", "A bound on the NLL", "second half trains the prior"),
    ),
    "pixelcnn over a hierarchy": (
        ("model.hierarchy=3", "model.pixelcnn=1", "model.pixelcnn_width=4", "data.pixels=levels"),
        ("KL by level",),
        ("level 1, the top", "level 3", "each image here is one sample"),
    ),
    "ladder": (
        ("model.network=ladder", "model.width=8", "data.pixels=levels"),
        ("KL by level",),
        ("What each level adds", "Samples by temperature", "Are samples copies?"),
    ),
    "categorical": (("model.posterior=categorical",), (), ("through its classes",)),
    "flows": (("model.posterior=iaf", "model.prior=flow"), (), ("posterior=iaf prior=flow",)),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_is_reported_registered_and_served(name, digits, here):
    settings, printed, shown = MODELS[name]
    make_project(here, digits[:200, :, 8:20, 8:20], *SMALL, *settings)
    output, page = stages(), (here / "reports/index.html").read_text()
    assert [words for words in printed if words not in output] == []
    assert [words for words in shown if words not in page] == []
    test = read("reports/metrics.json")["test"]
    if levels := [value for key, value in test.items() if key.startswith("kl_level")]:
        assert sum(levels) == pytest.approx(test["kl"])
    assert ("zuko" in next(here.glob("mlartifacts/**/requirements.txt")).read_text()) == (name == "flows")

    latentry("interpolate", "digits/1", "--out", "path.png")
    latentry("encode", "digits/1", "digits.npz", "latents")
    latentry("decode", "digits/1", "latents", "images")
    vae, centres = load("models:/digits/1"), torch.from_numpy(np.load("latents/latents.npy")[:, 0])
    assert np.asarray(Image.open("images/000000.png")) == pytest.approx(
        255 * vae.decode_mean(centres)[0, 0].numpy(), abs=1
    )

    x, served = torch.from_numpy(digits[:2, :, 8:20, 8:20] > 127).float(), Served(vae)
    encoded = served.predict(x.numpy(), {"operation": "encode"})[:, : vae.latent_shape[0]]
    assert served.predict(encoded, {"operation": "decode"}) == pytest.approx(vae.reconstruct(x).numpy(), abs=1e-5)
