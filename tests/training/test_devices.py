"""Choosing a device. torch's answers about a card are stood in for, in its own words, since there is none here."""

from types import SimpleNamespace

import pytest
import torch
from projects import latentry, read, refusal, set_params, stages
from second_device import DEVICE, never_waiting, second_device

from latentry.errors import UserError
from latentry.models.batch_size import batch_size
from latentry.training.devices import describe, pick_device

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for ..."


@pytest.fixture
def card(monkeypatch):
    def answering(error):
        def ones(*_, device):
            if error:
                raise torch.AcceleratorError(error)
            return torch.tensor(1.0)

        monkeypatch.setattr(torch, "ones", ones)

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    return answering


def test_auto_takes_a_card_that_works(card):
    card(None)
    assert describe(pick_device("auto"), "auto") == "cuda (GTX 1080)"
    assert describe(pick_device("cpu"), "cpu") == "cpu"


def test_auto_passes_over_a_card_without_kernels_and_says_why(card):
    card(NO_KERNEL)
    assert describe(pick_device("auto"), "auto").startswith(f"cpu, since torch {torch.__version__} has no kernels")
    with pytest.raises(UserError, match=r"GTX 1080.*compute capability 6\.1, or set train\.device to auto"):
        pick_device("cuda")


def test_a_card_that_is_full_is_not_passed_over(card):
    card("CUDA error: out of memory\nSearch for ...")
    with pytest.raises(UserError, match=r"\(CUDA error: out of memory\)\. Free it"):
        pick_device("auto")


@pytest.mark.parametrize(("gigabytes", "digits", "photographs"), [(1, 510, 2), (8, 2040, 8), (80, 16326, 65)])
def test_a_gpu_evaluates_larger_batches_by_its_memory(gigabytes, digits, photographs, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gigabytes << 30))
    assert [batch_size(values, torch.device("cuda")) for values in (784, 3 * 256**2)] == [digits, photographs]
    assert batch_size(784, torch.device("cpu")) == 510


def test_the_stand_in_for_a_gpu_refuses_what_cuda_would():
    with second_device():
        there = torch.arange(3.0).to(DEVICE)
        assert (there * torch.tensor(2.0)).tolist() == [0, 2, 4]
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(3)
        with pytest.raises(RuntimeError, match="generator"):
            torch.rand(3, generator=torch.Generator(), device=DEVICE)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()
        for waits in (there.sum().item, lambda: there[there > 0], lambda: torch.ones(3).to(DEVICE)):
            with never_waiting(), pytest.raises(RuntimeError, match="waits"):
                waits()


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="needs a device that is missing")
def test_commands_follow_the_projects_device_from_any_subfolder(project, monkeypatch):
    set_params(project, train__device="mps")
    monkeypatch.chdir(project / "reports")
    assert "train.device is mps" in refusal("sample", project / "models/vae")
    (project / "params.yaml").write_text("another: [program")
    assert "Device: " in latentry("sample", project / "models/vae")


@pytest.mark.slow
def test_stages_and_commands_keep_to_their_device(project):
    set_params(project, train__device="cuda")
    on_the_cpu = read("reports/metrics.json")["test"]
    commands = [
        ("sample",),
        ("interpolate",),
        ("reconstruct", "models/vae", "digits.npz"),
        ("encode", "models/vae", "digits.npz", "latents"),
        ("decode", "models/vae", "latents", "decoded"),
        ("score", "models/vae", "digits.npz", "--out", "scores.csv"),
    ]
    with second_device():
        said = [stages("evaluate"), stages("report"), *(latentry(*words) for words in commands)]
        assert read("reports/metrics.json")["test"]["nll"] == pytest.approx(on_the_cpu["nll"])
        set_params(project, train__max_steps=3)
        said.append(stages("train"))
    assert all("Device: meta." in text for text in said)
