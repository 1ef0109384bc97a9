"""The `defects` recipe on striped parts, with a seeded ResNet-18 in place of the pretrained one."""

import contextlib
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from projects import commit, read, refusal, set_params, stages
from projects import latentry as command
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

import latentry
from latentry.components.hub import HubNetwork
from latentry.components.networks.patch_features import BACKBONE
from latentry.errors import UserError
from latentry.evaluation.comparisons import comparisons
from latentry.evaluation.protocol import make_protocol, mismatch
from latentry.project.init import init
from latentry.tracking.serving import Served

SMALL = {"data.size": 64, "model.width": 32, "model.latent_size": 8, "train.max_steps": 30, "train.batch_size": 4}
GOOD, BAD = 130, 16


def resnet(source, pretrained, **options):
    torch.manual_seed(0)
    network = timm.models.resnet18(zero_init_last=False, **options)
    for norm in network.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.running_mean.normal_(0, 0.1)
            norm.running_var.uniform_(0.7, 1.3)
    return network


@contextlib.contextmanager
def seeded_backbone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", resnet)
        patch.setattr(HubNetwork, "folder", lambda self: Path(self.name))
        yield


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Wide images in class folders, with no splits. Each hole is at the far right, outside the centre square."""
    folder, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for number in range(GOOD + BAD):
        image = 150 + 30 * np.sin(np.arange(120) / 2 + rng.uniform(0, 7)) + rng.normal(0, 12, (60, 120))
        if number >= GOOD:
            mask, top = np.zeros_like(image), rng.integers(4, 44)
            mask[top : top + 12, 98:118] = 255
            save(mask, folder / f"ground_truth/hole/{number}_mask.png")
            image[mask > 0] = 0
        save(image.clip(0, 255), folder / f"{'good' if number < GOOD else 'hole'}/{number}.png")
    return folder


@pytest.fixture(scope="module")
def trained(parts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    settings = [f"data.source={parts}", *(f"{name}={value}" for name, value in SMALL.items())]
    with seeded_backbone(), contextlib.redirect_stdout(io.StringIO()):
        init(folder, "defects", settings)
        commit(folder)
        with contextlib.chdir(folder):
            stages("fetch", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "report")
    return folder


@pytest.fixture
def vae(trained):
    return latentry.load(trained / "models/vae")  # with no network in the cache


def test_its_features_are_those_of_timms_network(vae):
    x = torch.rand(2, 1, 50, 70)
    with seeded_backbone():
        source = BACKBONE.load(features_only=True, out_indices=(2, 3))
    mean, std = (torch.tensor(source.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    maps = zip(source((x - mean) / std), (2, 1), strict=True)
    expected = [F.normalize(F.avg_pool2d(one, 3, stride, 1, count_include_pad=False)) for one, stride in maps]
    torch.testing.assert_close(vae.network.backbone(x), torch.cat(expected, 1))


def test_it_trains_on_good_images_alone_and_the_report_says_what_it_finds(trained, vae):
    manifest, metrics = pd.read_csv(trained / "data/manifest.csv"), read(trained / "reports/metrics.json")
    assert set(manifest.label[manifest.split == "train"]) == {"good"}
    assert len(vae.reference) == ((manifest.split == "validation") & (manifest.label == "good")).sum()
    assert metrics["test"]["auroc"] == pytest.approx(metrics["defects"]["test"][1]["auroc"], abs=0.01)
    assert min(metrics["test"]["auroc"], metrics["baselines"]["nearest_patches"]["test_auroc"]) > 0.9
    counts = {one.metric: one.images for one in comparisons(metrics, "test")}
    tested = manifest.label[manifest.split == "test"]
    assert counts == {"pasted_auroc": (tested == "good").sum(), "auroc": len(tested), "pixel_auroc": len(tested)}
    assert metrics["verdict"]["state"] == "inconclusive"
    of_pixels = metrics["protocol"] | make_protocol("levels", "density", vae.shape, {"validation": "", "test": ""})
    assert "measure: density of ResNet-18 features" in mismatch(metrics["protocol"], of_pixels)
    page = (trained / "reports/index.html").read_text()
    assert all(text in page for text in ("<th>hole</th>", "1. hole/", "AUROC on pasted defects"))
    assert "Interpolations" not in page


def test_score_gives_maps_at_each_images_size_and_the_aurocs_of_its_own_table(trained, parts, vae, here):
    said = command("score", trained / "models/vae", parts, "--maps", "maps")
    table, manifest = pd.read_csv("scores.csv"), pd.read_csv(trained / "data/manifest.csv")
    assert (len(table), set(table.coverage)) == (GOOD + BAD, {1})
    new = table[~table.path.isin(manifest.path[manifest.split == "train"])]
    holes, maps = new.path.str.startswith("hole"), np.stack([np.load(f"maps/{name}") for name in new["map"]])
    masks = np.zeros((len(new), 60, 120), bool)
    masks[holes] = [np.array(Image.open(parts / f"ground_truth/{path[:-4]}_mask.png")) for path in new.path[holes]]
    over_pixels = roc_auc_score(masks.ravel(), maps.ravel())
    assert f"AUROC {roc_auc_score(holes, new.anomaly):.3f} over images, and {over_pixels:.3f} over pixels" in said
    assert over_pixels > 0.9
    assert maps.max((1, 2)) == pytest.approx(new.anomaly, rel=0.05)
    from_python = latentry.score(vae, parts / "hole", maps=True)
    assert np.stack(from_python["map"]) == pytest.approx(maps[holes], rel=1e-3)

    command("score", trained / "models/vae", parts / "hole", "--maps", "maps")
    assert len(list(Path("maps").glob("*.npy"))) == BAD


def test_it_is_served_and_says_that_it_draws_no_images(trained, vae, here):
    images = np.load(trained / "data/prepared/test.npy")[-3:]
    scores, maps = (Served(vae).predict(images / np.float32(255), {"operation": one}) for one in ("score", "map"))
    assert scores[..., 0, 0] == pytest.approx(latentry.score(vae, images).iloc[:, 1:4].to_numpy(), rel=1e-4)
    assert maps.max((1, 2, 3)) == pytest.approx(scores[:, 1, 0, 0])
    assert "draws no images" in refusal("sample", trained / "models/vae")
    by_labels = {"selection.rule": "auroc"}
    with pytest.raises(UserError, match="kid needs a model that draws images"):
        latentry.fit(images, "defects", {"evaluate.metrics": ["kid"]})
    with seeded_backbone(), pytest.raises(UserError, match="auroc needs defects among the validation images"):
        latentry.fit(np.load(trained / "data/prepared/train.npy"), "defects", SMALL | by_labels)


@pytest.mark.slow
def test_it_is_searched_registered_gated_and_exported(trained, tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.chdir(folder := shutil.copytree(trained, tmp_path / "project"))
    stages("register")
    command("gate", "--accept")
    shutil.copytree("models/vae", tmp_path / "parent")  # which brings the backbone to the trials' processes
    set_params(folder, train__init_from=str(tmp_path / "parent"), tune__trials=2, train__learning_rate=[1e-3, 3e-3])
    stages("check", "validate", "prepare", "tune", "train", "train-2d", "evaluate", "report", "register")
    assert pd.read_csv("reports/search.csv").pasted_auroc.between(0.5, 1).all()
    assert "AUROC on pasted defects" in command("gate", "--tolerance", 0.5)

    name = read("models/registered.json")["name"]
    command("pull", f"{name}/2", "onnx", "--format", "onnx")
    images = np.load("data/prepared/test.npy")
    expected = latentry.score(latentry.load("models/vae"), images, maps=True)
    found = onnxruntime.InferenceSession("onnx/scorer.onnx").run(None, {"images": images / np.float32(255)})
    assert found[0] == pytest.approx(expected.anomaly, rel=1e-3)
    assert found[1] == pytest.approx(expected.p_value, abs=0.2)
    assert found[2] == pytest.approx(np.stack(expected["map"]), rel=1e-3)
    monkeypatch.chdir("onnx")
    exec(Path("README.md").read_text().split("```python")[1].split("```")[0])
