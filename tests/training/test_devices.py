"""Choosing a device. torch's answers about a card are stood in for, in its own words, since there is none here."""

import json
from functools import cache

import pytest
import torch
from projects import latentry, read, refusal, set_params, stages
from second_device import DEVICE, never_waiting, replay_as_a_graph, second_device
from small import fit, loop_for, small

from latentry.errors import UserError
from latentry.models import batch_size
from latentry.models.saving import weights_of
from latentry.training import checkpoint, devices
from latentry.training.devices import describe, pick_device, precision_on
from latentry.training.muon import orthogonalise
from latentry.training.vae_plan import VaePlan

CUDA = torch.device("cuda")
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nSearch for ..."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU driver"


@pytest.fixture
def card(monkeypatch):
    def answering(error=None, built=True):
        def ones(*_, device):
            if error:
                raise torch.AcceleratorError(error)
            return torch.tensor(1.0)

        monkeypatch.setattr(torch, "ones", ones)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: built and error != OLD_DRIVER)

    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: "GTX 1080")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    return answering


EXACT, TF32 = ("highest", False, True), ("high", True, True)


def flags():
    """torch refuses to read these if they disagree with its newer ones."""
    return torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic


def test_auto_takes_a_card_that_works_and_sets_no_flag(card):
    card()
    with devices.cuda_flags(tf32=True):
        assert describe(pick_device("auto")) == "cuda (GTX 1080)"
        assert flags() == TF32


def test_a_caller_of_torchs_newer_flags_keeps_them():
    conv, matmul = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    with devices.cuda_flags():
        conv.fp32_precision = matmul.fp32_precision = "tf32"
        with devices.cuda_flags():
            assert flags() == EXACT
        assert (conv.fp32_precision, matmul.fp32_precision) == ("tf32", "tf32")


@pytest.mark.parametrize(
    ("error", "built", "message"),
    [
        (NO_KERNEL, True, r"no kernels for the GTX 1080.*compute capability 6\.1"),
        (OLD_DRIVER, True, "its driver is too old for torch .* Update the driver"),
        ("CUDA error: out of memory\nSearch for ...", True, r"cannot be used \(CUDA error: out of memory\)"),
        (None, False, "is built without CUDA"),
    ],
)
def test_a_card_that_torch_cannot_use_stops_the_run(error, built, message, card):
    card(error, built)
    for wanted in ("auto", "cuda"):
        with pytest.raises(UserError, match=f"{message}.*set train.device to cpu"):
            pick_device(wanted)
    assert describe(pick_device("cpu")) == "cpu"


def test_a_hidden_card_is_no_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "_raw_device_count_nvml", lambda: 1)
    assert pick_device().type != "cuda"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert devices._has_card()


@pytest.mark.parametrize(("native", "auto"), [(True, "bfloat16"), (False, "float32")])
def test_auto_is_bfloat16_on_a_card_that_has_it(native, auto, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native or including_emulation)
    assert [precision_on(CUDA, wanted) for wanted in ("auto", "tf32", "float32")] == [auto, "tf32", "float32"]
    assert precision_on(torch.device("cpu"), "tf32") == "float32"


@pytest.mark.parametrize(("precision", "in_steps"), [("bfloat16", TF32), ("float32", EXACT)])
def test_only_steps_may_use_tf32_and_the_callers_flags_come_back(precision, in_steps, digits, monkeypatch):
    seen, theirs = {}, ("medium", True, False)
    monkeypatch.setattr(VaePlan, "step", lambda *_: seen.update(step=flags()))
    monkeypatch.setattr(VaePlan, "validate", lambda _: seen.update(validation=flags()) or (0, {}))
    with devices.cuda_flags(tf32=True):
        torch.set_float32_matmul_precision("medium")
        torch.backends.cudnn.deterministic = False
        fit(small(train__precision=precision, train__epochs=1), digits[:8], digits[:8])
        assert flags() == theirs
    assert seen == {"step": in_steps, "validation": EXACT}


def test_a_run_from_a_card_keeps_its_batch_and_its_steps_on_a_cpu(digits, tmp_path):
    params, data, sizes = small(train__batch_size=8, train__gpu_scale=4), (digits[:20], digits[:8]), []
    here = loop_for(params, *data, checkpoint=tmp_path / "state")
    (tmp_path / checkpoint.SETTLED).write_text(json.dumps({"cuda": True, "precision": "bfloat16"}))
    moved = loop_for(params, *data, checkpoint=tmp_path / "state")
    moved.step = lambda batch: sizes.append(len(batch["images"]))
    list(moved.epochs())
    assert (here.plan.batch_size, here.steps, moved.steps, sizes) == (8, 9, 9, [32, 32, 16] * 3)
    finished = loop_for(params, *data, checkpoint=tmp_path / "state")
    assert finished.state.resolved == {"device": "cpu", "precision": "float32", "batch_size": "32"}


@pytest.mark.parametrize("natives", [(False, True), (True, False)])
def test_a_resumed_run_is_in_bfloat16_only_if_both_devices_have_it(natives, digits, tmp_path, monkeypatch):
    params, found = small(train__precision="auto", train__epochs=1), []
    for native in natives:
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda native=native: {"avx512_bf16": native})
        list((loop := loop_for(params, digits[:8], digits[:8], checkpoint=tmp_path / "state")).epochs())
        found.append(loop.plan.half)
    assert found == [natives[0], False]


@pytest.mark.parametrize(("gigabytes", "digits", "photographs"), [(1, 510, 2), (8, 2040, 8), (80, 16326, 65)])
def test_a_gpu_evaluates_larger_batches_by_its_free_memory(gigabytes, digits, photographs, monkeypatch):
    free = iter([gigabytes << 30, 0])  # the size must hold while the memory is in use
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (next(free), 80 << 30))
    monkeypatch.setattr(batch_size, "_memory", cache(batch_size._memory.__wrapped__))
    assert [batch_size.batch_size(values, CUDA) for values in (784, 3 * 256**2)] == [digits, photographs]
    assert batch_size.batch_size(784, torch.device("cpu")) == 510


@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 1, 4), (2, 1, 72), (2, 16, 1)])
def test_muon_needs_no_compiler_for_a_single_row_or_column(shape):
    matrices = torch.randn(shape)
    with second_device():
        torch.testing.assert_close(orthogonalise(matrices.to(DEVICE)).cpu(), orthogonalise(matrices))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "losses"),
    [("resnet", {"feature-matching": 1, "projected-gan": 0.25}), ("autoencoder-kl", {"lpips": 1, "patchgan": 0.5})],
)
def test_a_graph_is_captured_again_when_a_term_joins(network, losses, digits, feature_networks, monkeypatch):
    monkeypatch.setattr("latentry.training.cuda_graph.EAGER_STEPS", 1)
    monkeypatch.setattr("latentry.training.loop.VALIDATIONS", 1)
    params = small(model__network=network, model__width=4, data__pixels="levels", objective__losses=losses)
    params = params.replace({"train.epochs": None, "train.max_steps": 16, "train.batch_size": 2})
    params = params.replace({"train.cuda_graph": True, "selection.rule": "elbo", "objective.lpips_start": 0.3})
    images = digits[:8, :, 6:22, 6:22].copy()
    eager, graphed = (loop_for(params, images, images[:2]) for _ in range(2))
    graphs = replay_as_a_graph(graphed, monkeypatch)
    assert list(graphed.epochs()) == list(eager.epochs())
    assert (len(graphs), weights_of(graphed.plan.model)) == (3, weights_of(eager.plan.model))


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
