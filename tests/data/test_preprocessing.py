"""The default size, `data.resize` and channels, from a source to a model and back."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from projects import latentry, refusal

import latentry as library
from latentry.config.schema import Data
from latentry.data import decoding
from latentry.data.opening import open_source
from latentry.data.preprocessing import Preprocessing
from latentry.data.source import default_size

RNG = np.random.default_rng(0)
LEARNING = {"train.epochs": 40, "train.learning_rate": 0.05, "train.optimiser": "adam"}
QUICK = {"train.epochs": 1, "model.network": "mlp", "model.width": 8, "model.latent_size": 2, "data.pixels": "levels"}


def read(name, **params):
    with ExitStack() as stack:
        source = open_source(str(name), stack)
        found = list(decoding.read_items(source, Preprocessing.for_training(source, Data(**params))))
    return np.stack([one.pixels for one in found]), [one.split for one in found]


def saved(images, folder, suffix="png"):
    Path(folder).mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"{folder}/{number:02}.{suffix}")
    return folder


def sprites(count):
    """Opaque squares on a transparent ground that hides a colour."""
    images = RNG.integers(0, 256, (count, 8, 8, 4), np.uint8)
    images[..., 3] = 0
    images[:, 2:6, 2:6, 3] = 255
    return images


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({(192, 256): 9}, (48, 64)),
        ({(3000, 2000): 9}, (72, 48)),
        ({(1080, 1920): 9}, (40, 72)),
        ({(500, 500): 9}, (64, 64)),
        ({(28, 20): 6, (500, 500): 5}, (28, 20)),
        ({(300, 400): 5, (400, 300): 5}, (64, 64)),
        ({(300, 400): 3, (600, 800): 4, (400, 300): 3}, (48, 64)),
        ({(1, 9000): 9}, (8, 512)),
    ],
)
def test_the_default_size_follows_the_usual_shape(sizes, expected):
    assert default_size(Counter(sizes)) == expected


def test_each_way_to_resize():
    stripes = np.kron(np.array([[50, 200, 200, 200, 50]], np.uint8), np.ones((20, 10), np.uint8))[..., None]
    crop, pad, stretch = (Preprocessing((1, 10, 10), resize=way).fit(stripes)[0] for way in ("crop", "pad", "stretch"))
    assert (crop == 200).all()
    assert (stretch[:, [0, 4, 9]] // 10 == [4, 20, 4]).all()
    assert np.array_equal(pad[3:7], stretch[:4]) and not pad[:3].any() and not pad[7:].any()
    assert Preprocessing((1, 10, 10), resize="pad").boxes((20, 50)) == ((0, 0, 50, 20), (0, 3, 10, 7))


@pytest.mark.parametrize("seed", range(20))
def test_images_alone_or_together_have_the_pixels_that_pillow_fits(seed):
    rng = np.random.default_rng(seed)
    high, wide, height, width = rng.integers(2, 90, 4).tolist()
    if seed % 2:
        wide, width = high, height
    images = list(rng.integers(0, 256, (3, high, wide, 3), np.uint8))
    expected = [ImageOps.fit(Image.fromarray(image), (width, height), Image.Resampling.BICUBIC) for image in images]
    assert np.array_equal(np.moveaxis(Preprocessing((3, height, width)).fit_all(images), 1, 3), expected)
    for way in ("crop", "pad", "stretch"):
        preprocessing = Preprocessing((2, height, width), resize=way)
        bands = [image[..., :2] for image in images]
        assert np.array_equal(preprocessing.fit_all(bands), list(map(preprocessing.fit, bands)))


def test_a_model_remembers_how_it_resizes(here):
    images = RNG.integers(0, 256, (60, 8, 16), np.uint8)
    library.fit(saved(images, "wide"), "quickstart", QUICK | {"data.size": 8, "data.resize": "pad"}).save("model")
    np.save("padded.npy", read("wide", size=8, resize="pad")[0])
    assert "60 of them are padded" in latentry("encode", "model", "wide", "a")
    latentry("encode", "model", "padded.npy", "b")
    assert np.array_equal(np.load("a/latents.npy"), np.load("b/latents.npy"))
    scores = [library.score(library.load("model"), source)["neg_elbo"] for source in ("wide", "padded.npy")]
    assert scores[0].equals(scores[1])


@pytest.mark.parametrize("channels", [2, 4, 5, 16])
def test_no_band_is_lost_or_blended(channels, here):
    images = RNG.integers(0, 256, (6, channels, 20, 24), np.uint8)
    np.save("first.npy", images)
    np.save("last.npy", images.transpose(0, 2, 3, 1))
    Path("files").mkdir()
    for number, image in enumerate(images):  # of four channels, tifffile calls the last alpha
        kind = "rgb" if channels > 2 else "minisblack"
        tifffile.imwrite(f"files/{number}.tif", image.transpose(1, 2, 0), photometric=kind, planarconfig="contig")
    for source in ("first.npy", "last.npy", "files"):
        assert np.array_equal(read(source)[0], images)
    alone = Image.fromarray(images[0, -1]).resize((12, 10), Image.Resampling.BICUBIC)
    assert np.array_equal(read("files", size=(10, 12))[0][0, -1], alone)


@pytest.mark.parametrize("form", ["png", "tif", "npy"])
def test_transparency_is_over_white_unless_four_channels_keep_it(form, here):
    images = sprites(30)
    np.save("a.npy", images)
    source = "a.npy" if form == "npy" else saved(images, "files", form)
    images[images[..., 3] == 0] = [255, 255, 255, 0]
    (kept, splits), (flat, flat_splits) = read(source, channels=4), read(source)
    assert np.array_equal(kept, images.transpose(0, 3, 1, 2))
    assert np.array_equal(flat, kept[:, :3]) and splits == flat_splits


def test_a_sprites_transparency_comes_out_again(here):
    vae = library.fit(saved(sprites(60), "files"), "quickstart", QUICK | LEARNING | {"data.channels": 4})
    vae.save("model")
    latentry("encode", "model", "files", "latents")
    latentry("decode", "model", "latents", "decoded")
    latentry("sample", "model", "--out", "samples.png")
    alpha = np.asarray(Image.open("decoded/000000.png").getchannel("A"))
    assert alpha[3, 3] > 200 and alpha[0, 0] < 50
    assert Image.open("samples.png").getchannel("A").getextrema()[0] < 50


def test_bands_come_out_again_and_too_few_are_refused(here):
    levels = np.arange(5)[:, None, None] * 50
    np.save("a.npy", (levels + RNG.integers(0, 9, (60, 5, 8, 8))).astype(np.uint8))
    library.fit("a.npy", "quickstart", QUICK | LEARNING).save("model")
    latentry("encode", "model", "a.npy", "latents")
    latentry("decode", "model", "latents", "decoded")
    assert np.abs(read("decoded")[0].mean((0, 2, 3), keepdims=True) - levels).max() < 20
    saved(RNG.integers(0, 256, (2, 8, 8, 3), np.uint8), "rgb")
    assert "takes 5 channels, but the images have 3" in refusal("encode", "model", "rgb", "other")
