"""Fixtures for every test. Nothing heavy is imported here, so that tests/gpu runs on a bare machine."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from latentry.data.named import read_sample

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS", "DVC_ROOT", "LATENTRY_DATA_MIRROR", "GITHUB_EVENT_NAME"):
    os.environ.pop(name, None)
# No test may download a network, or pass only because this machine has one in its cache.
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(Path(__file__).with_name("no-networks"))}


@pytest.fixture(scope="session")
def digits():
    """The packaged MNIST sample, uint8 (10000, 1, 28, 28)."""
    return read_sample()[0][1].copy()


@pytest.fixture(scope="session")
def digit_labels():
    return read_sample()[0][2]


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="session")
def finished(tmp_path_factory, digits, digit_labels):
    """A project that has been through every stage. Tests that change it take `project`, a copy."""
    from projects import make_project, stages

    folder = make_project(tmp_path_factory.mktemp("finished"), digits[:600], labels=digit_labels[:600])
    with contextlib.chdir(folder):
        stages()
    return folder


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()  # MLflow remembers where a run's files are for as long as the process lives
    folder = shutil.copytree(finished, tmp_path / "mon projet é")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def feature_networks(monkeypatch):
    """Small seeded networks in place of those on huggingface.co, so that a test needs no download."""
    import timm

    from latentry.components.hub import HubNetwork

    monkeypatch.setattr(timm, "create_model", _small_network)
    monkeypatch.setattr(HubNetwork, "folder", lambda self: Path(self.name))


def _small_network(source, pretrained, **options):
    import timm
    import torch

    torch.manual_seed(0)
    if "dinov2" in source:
        network = timm.models.VisionTransformer(98, 14, num_classes=0, embed_dim=12, depth=1, num_heads=1, **options)
    else:

        class Maps(torch.nn.ModuleList):
            def forward(self, x):
                return [layer(x) for layer in self]

        widths = (64, 64, 128, 256, 512) if "resnet" in source else (64, 128, 256, 512, 512)
        side = 16 if "resnet" in source else 4
        network = Maps(torch.nn.Conv2d(3, widths[depth], 4, side) for depth in options["out_indices"])
    network.pretrained_cfg = {"mean": (0.5,) * 3, "std": (0.25,) * 3}
    return network
