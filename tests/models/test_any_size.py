"""A convolutional model on images of any size, in tiles and whole, from Python and from the commands."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from projects import latentry, refusal
from small import small, stirred
from torch import nn
from torch.nn import functional as F

import latentry as package
from latentry.errors import UserError
from latentry.models import tiles
from latentry.models.build import initial_vae
from latentry.models.tiles import Tiling


def model(side=16, **changes):
    params = small(**{"model__network": "conv-grid", "model__width": 4, "model__latent_size": 2} | changes)
    return stirred(initial_vae(params.model, (3, side, side), "levels", 0), 0.05).eval()


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("factor", [1, 4, 8, 16])
def test_tiles_cover_any_size_once_and_none_is_large(factor):
    tiling, seen = Tiling(factor), []

    def encoder(tile):
        seen.append(max(tile.shape[2:]))
        return F.pixel_unshuffle(tile, factor)

    for side in (1, 511, 512, 513, 897, *np.random.default_rng(factor).integers(514, 3000, 5)):
        for x in (noise(1, 1, side, 5), noise(1, 1, 5, side)):
            back = tiling.decode(lambda z: F.pixel_shuffle(z, factor), tiling.encode(encoder, x), x.shape[2:])
            torch.testing.assert_close(back, x)
    assert max(seen) <= max(512, 64 * factor)


@pytest.mark.parametrize("downsample", [4, 8])
def test_a_local_network_gives_in_tiles_what_it_gives_whole_gradients_included(downsample, monkeypatch):
    vae, x, results = model(model__downsample=downsample), noise(1, 3, 301, 270).requires_grad_(), []
    for side in (256, 512):
        monkeypatch.setattr(tiles, "TILE", side)
        images = vae(x)
        results.append([vae.encode(x).stddev, images, vae.reconstruct(x), *torch.autograd.grad(images.sum(), x)])
    assert results[0][1].shape == x.shape and results[0][0].shape[2] == -(-301 // downsample)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*results[0][1:3])


def test_tiles_that_disagree_fade_into_each_other():
    z = torch.arange(200.0).expand(1, 1, 2, 200)
    row = Tiling(4).decode(lambda tile: tile.mean().expand(1, 1, 8, 4 * tile.shape[3]), z, None)[0, 0, 0]
    assert row[-1] - row[0] == 84 and row.diff().abs().max() == pytest.approx(84 / tiles.FADE)


@pytest.mark.parametrize("changes", [{"model__network": "autoencoder-kl"}, {"model__posterior": "codebook"}])
def test_any_size_and_aspect(changes):
    vae = model(**changes)
    for size in ((1, 1), (3, 50), (15, 14), (41, 22)):
        z = vae.encode(x := noise(2, 3, *size)).centre
        assert vae.reconstruct(x).shape == vae.decode(z, size=size).mean.shape == x.shape
        assert vae.decode_mean(z).shape[2:] == tuple(side + -side % 4 for side in size)
    with pytest.raises(ValueError, match=r"\(N, 3, H, W\)"):
        vae.encode(noise(1, 20, 20, 3))
    with pytest.raises(ValueError, match="not those of images"):
        vae.decode(z, size=(45, 22))


def test_the_models_own_size_need_not_be_a_multiple_either():
    vae = model(14)
    assert vae.sample(1).shape[2:] == (14, 14)
    assert [vae.reconstruct(noise(1, 3, *size)).shape[2:] for size in ((16, 16), (14, 40))] == [(16, 16), (14, 40)]


class Halving(nn.Module):
    spatial = any_size = True

    def __init__(self, image_shape, encoder_outputs, decoder_inputs, output_shape, trims: bool = False):
        super().__init__()
        self.down, self.side = nn.Conv2d(image_shape[0], encoder_outputs, 2, 2), image_shape[1] if trims else None
        self.up = nn.ConvTranspose2d(decoder_inputs, output_shape[0], 2, 2)

    def encode(self, x):
        return self.down(x)

    def decode(self, z):
        return self.up(z)[..., : self.side, : self.side]


def test_a_users_network_and_models_of_one_size():
    x = noise(1, 3, 21, 9)
    assert model(model__network=Halving).encode(x).centre.shape == (1, 2, 11, 5)
    with pytest.raises(UserError, match="declares any_size"):
        model(model__network=Halving, model__trims=True).reconstruct(x)
    for vae in (model(model__network="conv"), model(model__pixelcnn=1)):
        with pytest.raises(ValueError, match=r"\(N, 3, 16, 16\)"):
            vae.reconstruct(x)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """With crops, from images of two sizes."""
    folder, rng = tmp_path_factory.mktemp("trained"), np.random.default_rng(0)
    for number in range(40):
        (place := folder / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, [(21, 30, 3), (35, 18, 3)][number % 2], np.uint8)).save(
            place / f"{number:02}.png"
        )
    changes = {"model.network": "conv-grid", "model.width": 4, "model.latent_size": 2, "train.epochs": 1}
    package.fit(folder / "photos", "quickstart", changes | {"data.size": 16, "data.crops": 2}).save(folder / "model")
    (folder / "photos/a/01.png").write_bytes(b"cut")
    return folder


def levels(path):
    return np.array(Image.open(path)).transpose(2, 0, 1)


def expected(trained, name):
    return (255 * package.load(trained / "model").reconstruct(levels(trained / name)[None] / 255)[0]).round().numpy()


def test_reconstruct_keeps_each_images_size(trained, here):
    names = ("photos/a/00.png", "photos/b/01.png")
    assert "resized" not in latentry("reconstruct", trained / "model", *(trained / name for name in names))
    grid = levels("reconstructions.png")
    assert np.array_equal(grid[:, 2:23, 2:32], levels(trained / names[0]))
    assert np.array_equal(grid[:, 25:60, 22:40], expected(trained, names[1]))
    assert "resized to the model's 16 x 16" in latentry(
        "reconstruct", trained / "model", trained / names[0], "--resize"
    )


def test_encode_writes_one_array_unless_told_otherwise_and_decode_gives_the_size_back(trained, here):
    saved, photos = trained / "model", trained / "photos"
    assert "--own-size" in latentry("encode", saved, photos, "resized")
    latentry("encode", saved, photos / "b", "alike")
    latentry("encode", saved, photos, "mixed", "--own-size")
    shapes = [np.load(name).shape for name in ("resized/latents.npy", "alike/latents.npy", "mixed/latents/000020.npy")]
    assert shapes == [(40, 2, 2, 4, 4), (20, 2, 2, 9, 5), (2, 2, 9, 5)]
    assert pd.read_csv("mixed/manifest.csv").equals(pd.read_csv("resized/manifest.csv"))
    for folder, row in (("alike", 0), ("mixed", 20)):
        latentry("decode", saved, folder, f"{folder}-back")
        assert np.array_equal(levels(f"{folder}-back/{row:06}.png"), expected(trained, "photos/b/01.png"))
    Path("mixed/latents/000003.npy").unlink()
    assert "000003.npy is missing" in refusal("decode", saved, "mixed", "again")
    assert "only images of" in refusal("encode", package.__path__[0] + "/evaluation/frozen", photos, "no", "--own-size")
