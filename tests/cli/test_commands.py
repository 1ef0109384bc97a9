import os
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image
from PIL.ImageSequence import Iterator as Frames
from projects import latentry, read, refusal, set_params, stages, weights
from small import small

import latentry as package
from latentry import fileio
from latentry.config.components import sampler_of
from latentry.config.schema import Model
from latentry.errors import UserError
from latentry.models.build import add_sampler, initial_vae
from latentry.models.classes import Classes
from latentry.project import fingerprints
from latentry.tracking.packaging import packaged
from latentry.tracking.training import TrackedTraining
from latentry.training import checkpoint


@pytest.mark.parametrize("model", ["models/vae", "digits@champion", "models:/digits/1"])
def test_pictures_from_a_folder_or_the_registry(model, project, digits):
    for number in range(2):
        Image.fromarray(digits[number, 0]).save(f"{number}.png")
    latentry("sample", model, "-n", 4, "--seed", 3)
    latentry("reconstruct", model, "data/prepared/test.npy")
    latentry("reconstruct", model, "0.png")
    latentry("interpolate", model, "0.png", "1.png", "--steps", 5)

    def tile(name, number):
        return np.asarray(Image.open(name))[2:58:2, 2 + 58 * number : 58 + 58 * number : 2] / 255

    assert np.allclose(tile("samples.png", 1), package.load("models/vae").sample(4, 3)[1, 0], atol=0.003)
    assert np.allclose(tile("reconstructions.png", 1), tile("interpolation.png", 0), atol=0.005)
    assert np.abs(tile("reconstructions.png", 0) - digits[0, 0] / 255).mean() < 0.05


def test_wrong_names_and_files(project):
    assert "The registry has: digits" in refusal("sample", "digit@champion")
    assert "no folder models/vea" in refusal("sample", "models/vea")
    assert "not a saved model" in refusal("sample", "reports")
    assert "not an image" in refusal("reconstruct", "models/vae", "params.yaml")
    assert "only load an AutoencoderKL" in refusal("pull", "digits", "out", "--format", "diffusers")
    Image.new("L", (2, 2)).save("mine.png")
    assert "already exists" in refusal("sample", "--out", "mine.png")


def test_pull_records_what_it_got_and_overwrites_nothing_else(project):
    latentry("pull", "digits@champion", "out")
    (project / "out/notes.txt").write_text("mine")
    set_params(project, train__epochs=6)
    stages("train", "evaluate", "register")
    latentry("pull", "digits@champion", "out")
    receipt = read("out/pulled.json")
    assert (receipt["version"], receipt["weights_sha256"]) == (2, weights(project))
    assert package.load("out").about["weights_sha256"] == weights(project)
    assert (project / "out/notes.txt").read_text() == "mine"
    (project / "out/config.json").write_text("edited")
    assert "already exists" in refusal("pull", "digits/1", "out")
    assert ((project / "out/config.json").read_text(), read("out/pulled.json")) == ("edited", receipt)


def test_a_pull_never_removes_the_weights_that_it_reads_or_exports_beside(project):
    latentry("pull", "models/vae", "got")
    before = fileio.file_digests(project / "got")
    for source, layout in (("got", "onnx"), ("got", "diffusers"), ("models/vae", "onnx")):
        assert "already holds a model" in refusal("pull", source, "got", "--format", layout)
    assert "being pulled" in refusal("pull", "got", "got")
    assert fileio.file_digests(project / "got") == before


def test_saving_over_a_pull_removes_its_card_and_receipt_but_nothing_that_was_edited(project):
    other = package.load("models/vae-2d")
    for name in ("plain", "annotated", "edited"):
        latentry("pull", "models/vae", name)
    (project / "annotated/README.md").write_text("mine")
    (project / "edited/reference.npy").write_text("mine")
    other.save("plain")
    other.save("annotated")
    with pytest.raises(UserError, match=r"reference\.npy"):
        package.load("models/vae").save("edited")
    assert fileio.file_names(project / "plain") == fileio.file_names(project / "models/vae-2d")
    assert (project / "annotated/README.md").read_text() == (project / "edited/reference.npy").read_text() == "mine"


def test_a_file_that_is_edited_while_its_replacement_is_made_stays(here):
    for text in ("first", "second"):
        with fileio.new_result(path := here / "result.txt") as draft:
            (draft / path.name).write_text(text)
    with pytest.raises(UserError, match="already exists"), fileio.new_result(path) as draft:
        (draft / path.name).write_text("third")
        path.write_text("mine")
    assert path.read_text() == "mine"


def test_a_result_that_replaces_another_leaves_no_empty_folders(tmp_path):
    for name in ("gone/deep/a", "kept/b", "kept/mine"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    earlier = {name: digest for name, digest in fileio.file_digests(tmp_path).items() if name != "kept/mine"}
    with fileio.new_files(tmp_path, earlier) as draft:
        (draft / "new").touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["kept", "mine", "new"]


@pytest.mark.parametrize("mask", [0o002, 0o077])
def test_written_files_follow_the_umask(mask, project, request):
    request.addfinalizer(partial(os.umask, os.umask(mask)))
    latentry("pull", "digits@champion", "new/pulled")
    package.load("new/pulled").save("new/saved")
    with fileio.new_files(project / "new/native") as draft:
        safetensors.torch.save_file({"x": torch.zeros(1)}, draft / "x.safetensors")  # as diffusers writes weights
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in (project / "new").rglob("*")}
    assert modes == {(True, 0o777 & ~mask), (False, 0o666 & ~mask)}


def test_encode_and_decode(project, digits):
    (project / "in").mkdir()
    images = (digits[:3] > 127).astype(np.uint8)
    for name, image in zip("acd", images, strict=True):
        Image.fromarray(255 * image[0]).save(f"in/{name}.png")
    (project / "in/b.png").touch()
    assert "Left out 1 of the files" in latentry("encode", "digits@champion", "in", "z")
    assert pd.read_csv("z/manifest.csv", index_col="path")["index"].dropna().to_dict() == {
        "a.png": 0,
        "c.png": 1,
        "d.png": 2,
    }
    vae = package.load("models/vae")
    with torch.no_grad():
        q = vae.encode(torch.from_numpy(images).float())
    assert np.allclose(np.load("z/latents.npy"), torch.stack([q.mean, q.stddev], 1), atol=1e-5)
    latentry("decode", "models/vae", "z", "back")
    assert np.allclose(np.asarray(Image.open("back/000002.png")) / 255, vae.decode_mean(q.mean)[2, 0], atol=0.003)
    assert "another model" in refusal("decode", "models/vae-2d", "z", "other")


@pytest.fixture
def with_sampler(finished, here):
    """A model without classes whose sampler gives the latent -2 for "low" and 2 for "high"."""
    vae = package.load(finished / "models/vae")
    sampler = add_sampler(vae, sampler_of(Model(sampler="mixture")), Classes(("low", "high"), (1, 1)))
    sampler.means[0], sampler.means[1] = -2, 2
    sampler.scales.zero_()
    vae.save("model")
    return vae.decode_mean(torch.full((1, *vae.latent_shape), 2.0))[0, 0].numpy()


def test_commands_and_serving_take_a_class_from_the_sampler(with_sampler, here):
    import mlflow

    latentry("sample", "model", "--class", "high")
    latentry("interpolate", "model", "--class", "high")
    for name in ("samples.png", "interpolation.png"):
        assert np.allclose(np.asarray(Image.open(name))[2:58:2, 60:116:2] / 255, with_sampler, atol=0.003)
    assert "low, high" in refusal("sample", "model", "--class", "middle")
    assert "--guidance is for" in refusal("sample", "model", "--guidance", 3)
    with packaged(here / "model", read("model/config.json"), np.zeros(0), mlflow.models.Model()) as folder:
        served = mlflow.pyfunc.load_model(str(folder))
    low, high = served.predict(np.zeros((2, 1, 1, 1), np.float32), {"operation": "sample", "labels": ["low", "high"]})
    assert np.allclose(high[0], with_sampler, atol=1e-5) and not np.allclose(low, high, atol=0.1)


def test_a_gif_goes_from_one_image_to_the_other_and_back(finished, digits, here):
    np.save("two.npy", images := 255 * (digits[:2] > 127).astype(np.uint8))
    latentry("interpolate", finished / "models/vae", "two.npy", "--steps", 5, "--out", "path.gif")
    gif = Image.open("path.gif")
    frames = [(np.asarray(frame.convert("L").reduce(10)) / 255, frame.info["duration"]) for frame in Frames(gif)]
    assert (gif.size, gif.info["loop"], [time for _, time in frames]) == ((280, 280), 0, [600, 40, 40, 40] * 2)
    ends = package.load(finished / "models/vae").reconstruct(images / 255)[:, 0].numpy()
    assert max(np.abs(frames[0][0] - ends[0]).mean(), np.abs(frames[4][0] - ends[1]).mean()) < 0.015
    assert np.array_equal(frames[1][0], frames[7][0])
    assert ".png or .gif" in refusal("interpolate", "--out", "path.mp4")


def test_the_table_alone_and_the_warning_that_a_conditional_model_leaks_labels(digits, here):
    np.savez("in.npz", images=digits[:4], labels=[0, 1, 0, 1])
    model, classes = small(model__conditional=True).model, Classes(("0", "1"), (1, 1))
    (vae := initial_vae(model, (1, 28, 28), "levels", 0, classes=classes).eval()).save("model")
    assert "embeddings leak" in latentry("encode", "model", "in.npz", "table", "--parquet", "--no-latents")
    assert fileio.file_names(here / "table") == ["embeddings.parquet", "manifest.csv"]
    centres = vae.encode(digits[:4] / 255, [0, 1, 0, 1]).centre.detach()
    assert np.allclose(np.stack(pd.read_parquet("table/embeddings.parquet")["embedding"]), centres, atol=1e-5)
    assert "leak" not in latentry("encode", "model", "in.npz", "blind", "--parquet", "--no-latents", "--class", "0")
    assert "Add --parquet" in refusal("encode", "model", "in.npz", "nothing", "--no-latents")


def test_the_saved_model_holds_no_path_or_run(finished):
    text = (finished / "models/vae/config.json").read_text()
    assert str(finished.parent) not in text
    assert read(finished / "models/training.json")["key"] not in text


@pytest.mark.parametrize("change", [None, "params", "data", "labels", "code"])
def test_only_an_unchanged_run_resumes(change, project, digits, monkeypatch):
    def interrupt(_, epoch):
        if epoch["epoch"] == 2:
            raise KeyboardInterrupt

    first = weights(project)
    for kept in project.glob(".checkpoints/train-*/"):
        shutil.rmtree(kept)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint.Checkpoint, "due", True)
        patch.setattr(TrackedTraining, "log", interrupt)
        latentry("train", status=130)
    if change == "params":
        set_params(project, train__weight_decay=0.2)
    elif change == "data":
        np.savez("digits.npz", images=digits[1:601])
        stages("fetch", "validate", "prepare")
    elif change == "labels":
        np.save(path := "data/prepared/train-labels.npy", np.load(path)[::-1])
    elif change == "code":
        monkeypatch.setitem(fingerprints.STAGES, "train", fingerprints.STAGES["train"]._replace(results_version=99))
    assert ("Resuming at step" in latentry("train")) == (change is None)
    assert (weights(project) == first) == (change in (None, "labels", "code"))
