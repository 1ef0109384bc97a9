"""`latentry encode --dataset`, and encoding with a diffusers folder."""

import re
import sys

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from PIL import Image
from projects import REPOSITORY, latentry, read, refusal, shell
from pyarrow import parquet

from latentry.export import dataset

SPLITS = ["train"] * 8 + ["validation"] + ["test"] * 3
MODEL = REPOSITORY / "tests/fixtures/format-3/autoencoder-kl"


@pytest.fixture
def images(here, digits):
    """Write a table of 16-pixel images, and export the model."""
    rows = ["image,label,split,caption"]
    for number, image in enumerate(levels := digits[:12, :, 6:22, 6:22]):
        Image.fromarray(image[0]).save(f"{number}.png")
        rows.append(f'{number}.png,kind {number % 2},{SPLITS[number]},"=a digit, no. {number}"')
    (here / "images.csv").write_text("\n".join(rows))
    latentry("pull", MODEL, "vae", "--format", "diffusers")
    return torch.from_numpy(levels.copy()) / 127.5 - 1


def table(folder):
    files = sorted(folder.glob("*.parquet"))
    return [row for file in files for row in parquet.read_table(file).to_pylist()]


@pytest.mark.parametrize("model", [MODEL, "vae"], ids=["saved", "exported"])
@torch.no_grad()
def test_a_dataset_has_what_diffusers_would_encode_with_each_images_texts(model, images, here, monkeypatch):
    monkeypatch.setattr(dataset, "SHARD_BYTES", 600)
    assert "8 train, 1 validation, 3 test" in latentry(
        "encode", model, "images.csv", "out", "--dataset", "--flip", "--size", 16
    )
    rows, vae = table(here / "out"), AutoencoderKL.from_pretrained("vae")
    assert len({(row["path"], row["flipped"]) for row in rows}) == len(rows) == 2 * 8 + 4
    assert "halffloat" in str(parquet.read_schema("out/train-00001.parquet").field("mean").type)
    for row in rows:
        number = int(row["path"].removesuffix(".png"))
        assert (row["label"], row["caption"]) == (f"kind {number % 2}", f"=a digit, no. {number}")
        assert row["split"] == SPLITS[number]
        q = vae.encode((images[number].flip(2) if row["flipped"] else images[number])[None]).latent_dist
        expected = torch.cat([q.mean - vae.config.shift_factor, q.std]) * vae.config.scaling_factor
        np.testing.assert_allclose([row["mean"], row["std"]], expected, atol=1e-3, rtol=2e-3)


def test_latents_from_an_export_decode_with_its_original(images, here):
    for model, out in ((MODEL, "ours"), ("vae", "theirs")):
        latentry("encode", model, "images.csv", out)
    np.testing.assert_allclose(np.load("theirs/latents.npy"), np.load("ours/latents.npy"), atol=1e-3)
    latentry("encode", "vae", "images.csv", "larger", "--size", 24)
    latentry("decode", MODEL, "larger", "decoded")
    assert Image.open("decoded/000011.png").size == (24, 24)
    (here / "vae/latentry.json").unlink()  # as in anyone's AutoencoderKL
    latentry("encode", "vae", "images.csv", "other", "--dataset")
    assert read("other/latents.json")["scaling_factor"] == read("vae/config.json")["scaling_factor"]
    assert "without --dataset" in refusal("decode", MODEL, "other", "again")
    assert "only `encode` takes that" in refusal("decode", "vae", "larger", "again")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--dataset", "--size", 18], "multiple of 4"),
        (["--dataset", "--parquet"], "Leave out --parquet"),
        (["--flip"], "Add --dataset"),
        (["--size", 16, "--own-size"], "one of them"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, words, here):
    Image.new("L", (8, 8)).save("image.png")
    assert words in refusal("encode", MODEL, "image.png", "out", *options)
    assert not (here / "out").exists()


@pytest.mark.slow
def test_the_example_trains_on_a_dataset_without_latentry(images, here):
    latentry("encode", "vae", "images.csv", "latents", "--dataset", "--flip", "--size", 16)
    code = "import sys\nsys.modules['latentry'] = None\n" + (REPOSITORY / "examples/train_on_latents.py").read_text()
    printed = shell(here, sys.executable, "-c", code, "latents", "vae", "out", 30, HF_DATASETS_CACHE=str(here / "c"))
    first, last = map(float, re.findall(r"loss ([\d.]+)", printed))
    assert last < 0.8 * first and Image.open("out/samples.png").size == (8 * 16, 16)
