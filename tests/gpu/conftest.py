"""`make gpu`. Without a GPU these checks run on a stand-in, in `make test-slow`, so that they cannot go stale."""

import copy
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import NamedTuple

import pytest
import second_device
import torch

from latentry.components import hub
from latentry.components.distributions import seeded
from latentry.training.devices import cuda_flags, pick_device


class Gpu(NamedTuple):
    name: str  # for train.device
    device: torch.device
    never_waiting: object  # a context in which it is an error to make the host wait


@contextmanager
def _cuda_never_waiting():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture
def gpu():
    if (device := pick_device()).type != "cpu":
        with cuda_flags():
            yield Gpu(device.type, device, _cuda_never_waiting if device.type == "cuda" else nullcontext)
    else:
        with second_device.second_device() as device:
            yield Gpu("cuda", device, second_device.never_waiting)


@cache
def _untrained(name, **options):
    with seeded(0):
        timm = pytest.importorskip("timm")
        return timm.create_model(name.removeprefix("timm/"), **options).eval().requires_grad_(False)


@pytest.fixture(autouse=True)
def _no_downloads(monkeypatch):
    """Two devices must agree on any weights, so the feature networks get random ones."""
    monkeypatch.setattr(hub.HubNetwork, "load", lambda self, **options: copy.deepcopy(_untrained(self.name, **options)))
