"""Every built-in component and training plan, against the CPU's results. A new one is found without being listed."""

import copy
import pkgutil
from contextlib import contextmanager
from importlib import import_module
from itertools import product

import numpy as np
import pytest
import torch
from small import first_batch, small, stirred, vae_run
from torch.overrides import TorchFunctionMode

from latentry import diffusion, training
from latentry.components.distributions import seeded, unvalidated
from latentry.config import components
from latentry.config.combinations import check_components
from latentry.config.schema import Params
from latentry.diffusion.denoiser import LatentDiffusion
from latentry.diffusion.plan import DenoiserPlan
from latentry.errors import UserError
from latentry.evaluation.splits import HeldOut
from latentry.models.classes import Classes
from latentry.training.loop import Loop
from latentry.training.plan import TrainingPlan
from latentry.training.sampler import fit_sampler

pytestmark = pytest.mark.slow
BATCH, SIDE = 4, 16
TINY = {"model.width": 8, "model.latent_size": 4, "model.latent_width": 8, "model.pixelcnn_width": 4}
TINY |= {"train.batch_size": BATCH, "train.epochs": 1, "evaluate.elbo_samples": 2, "evaluate.nll_samples": 2}
# A component is tried with each of these in turn, until it finds some that it combines with.
COMPANIONS = [
    {"data.pixels": pixels} | model
    for model, pixels in product(
        [
            {},
            {"model.network": "conv-grid"},
            {"model.network": "conv-grid", "model.posterior": "codebook"},
            {"model.network": "patch-features"},
        ],
        ["dynamic", "levels"],
    )
]
# What a param of its own turns on.
SWITCHES = {
    "hierarchy and skips": {"model.hierarchy": 2, "model.skip": True},
    "pixelcnn": {"model.pixelcnn": 1},
    "conditional": {"model.conditional": True},
    "iwae": {"objective.bound": "iwae", "objective.samples": 2},
    "score function": {"model.posterior": "categorical", "objective.estimator": "score", "objective.samples": 2},
    "crops and micro-batches": {"model.network": "conv-grid", "train.crop": 8, "train.accumulate": 2},
    "flips, ema and free bits": {"train.flip": True, "train.ema": 0.5, "objective.free_bits": 0.1},
    "colour ladder": {"model.network": "ladder", "data.pixels": "levels", "data.channels": 3},
}


def suited(changes):
    for companions in COMPANIONS:
        try:
            check_components(params := small().replace(TINY | companions | changes))
        except UserError:
            continue
        return params
    raise AssertionError(f"{changes} combines with none of COMPANIONS.")


def choosing(kind, name):
    return {components.KINDS[kind].param: {"loss": {name: 0.1}, "metric": [name]}.get(kind, name)}


KINDS = [kind for kind in components.KINDS if kind != "source"]
CASES = {f"{kind} {name}": choosing(kind, name) for kind in KINDS for name in components.built_ins(kind)}
CASES |= SWITCHES
TRAINED = [case for case in CASES if not case.startswith("metric")]


@contextmanager
def skipping_without_its_library():
    try:
        yield
    except (UserError, ModuleNotFoundError) as error:
        if isinstance(missing := error.__context__ or error, ModuleNotFoundError):
            pytest.skip(f"needs {missing.name}")
        raise


def run_of(params, digits, device="cpu"):
    side = 8 if params.model.pixelcnn else SIDE  # it samples a pixel at a time
    images = np.repeat(digits[: 4 * BATCH, :, 6 : 6 + side, 6 : 6 + side], params.data.channels or 1, 1)
    labels = np.arange(len(images)) % 2
    params, held_out = params.replace({"train.device": device}), slice(BATCH)
    with skipping_without_its_library():
        return vae_run(params, images, images[held_out], labels, validation_labels=labels[held_out], class_names="ab")


def denoiser_of(device="cpu"):
    params = small(train__device=device, denoiser__width=8, denoiser__batch_size=BATCH, denoiser__steps=3)
    posteriors = np.random.default_rng(0).random((2 * BATCH, 2, 4, 4, 4), np.float32)
    data = {"posteriors": torch.from_numpy(posteriors), "labels": torch.arange(len(posteriors)) % 2}
    with skipping_without_its_library():
        return Loop(DenoiserPlan(params, data, data, 0.5, 1.0, Classes(("a", "b"), (BATCH, BATCH))), 0)


class CpuNoise(TorchFunctionMode):
    """Take the random numbers within a step from the CPU, since one seed gives a GPU others."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.rand, torch.randn):
            return function(*args, **kwargs | {"device": "cpu"}).to(kwargs.get("device") or "cpu")
        if function is torch.Tensor.normal_:
            return args[0].copy_(torch.randn(args[0].shape))
        if function is torch.nn.functional.dropout and kwargs["training"]:
            return args[0] * (torch.rand(args[0].shape) >= kwargs["p"]).to(args[0].device) / (1 - kwargs["p"])
        return function(*args, **kwargs)


def stepped(plan, batch):
    """The metrics of one step, and the gradient of each weight."""
    plan.set_scheduled(plan.schedule(1) | {"learning_rate": 1e-3})
    with seeded(0, plan.device), unvalidated(), CpuNoise():
        plan.step(batch)
    return plan.take_sums(), [weight.grad.cpu() for one in plan.optimisers for weight in one.weights]


def assert_same_steps(here, there, gpu):
    """The second step's results show that the first one changed the weights alike."""
    for name in ("model", "auxiliary"):
        getattr(there, name).load_state_dict(stirred(getattr(here, name), 0.02).state_dict())
    batch = first_batch(here, BATCH)
    moved = {name: x.to(gpu.device) for name, x in batch.items()}
    for tolerance in (1e-3, 2e-2):
        (expected, gradients), (found, theirs) = stepped(here, batch), stepped(there, moved)
        assert found == pytest.approx(expected, rel=tolerance, abs=tolerance)
        whole = torch.stack([gradient.norm() for gradient in gradients]).norm()
        assert whole > 0
        for gradient, other in zip(gradients, theirs, strict=True):
            assert (other - gradient).norm() <= tolerance * (10 * gradient.norm() + whole / 10)
    with unvalidated(), gpu.never_waiting():
        there.step(moved)


@pytest.mark.parametrize("case", CASES)
def test_it_trains_evaluates_and_samples_as_on_the_cpu(case, gpu, digits):
    params = suited(CASES[case])
    here, there = run_of(params, digits), run_of(params, digits, gpu.name)
    for ours, theirs in zip(here.loops, there.loops, strict=True):
        there.vae.load_state_dict(here.vae.state_dict())  # a second phase runs the first one's weights too
        assert_same_steps(ours.plan, theirs.plan, gpu)

    vae, (train, split) = there.vae.eval(), there.loops[0].plan.splits
    for one in (here.vae.eval(), vae):
        fit_sampler(one, params.model, train, "ab", 0)
    here.vae.eval().load_state_dict({name: value.cpu() for name, value in vae.state_dict().items()})
    assert vae.device.type == gpu.device.type
    split = split | dict.fromkeys(("digests", "contents"), split["labels"])
    splits = (HeldOut(one, split, params, train) for one in (here.vae, vae))
    expected, found = ({k: v or 0 for k, v in one.metrics().items()} for one in splits)
    assert found == pytest.approx(expected, rel=2e-3, abs=2e-3)
    if not vae.network.patchwise:  # which draws no images
        assert (vae.sample(2, seed=0).cpu() - here.vae.sample(2, seed=0)).abs().mean() < 0.01


@pytest.mark.parametrize("case", TRAINED if torch.cuda.is_available() else ["flips, ema and free bits"])
def test_a_cuda_graph_and_bfloat16_give_the_eager_curves(case, gpu, digits):
    """Only CUDA has graphs. Elsewhere one case keeps the test itself working."""

    def scores(**changes):
        params = suited(CASES[case]).replace({"objective.schedule": "cyclical", "train.epochs": 2} | changes)
        return [epoch["train_neg_elbo"] for epoch in run_of(params, digits, gpu.name).epochs()]

    eager = scores()
    assert scores(**{"train.precision": "bfloat16"}) == pytest.approx(eager, rel=0.05)
    try:
        check_components(suited(CASES[case]).replace({"train.cuda_graph": True}))
    except UserError as refusal:
        assert "CUDA graph" in str(refusal)
    else:
        assert scores(**{"train.cuda_graph": True}) == pytest.approx(eager, rel=0.01)


def test_a_denoiser_trains_and_samples_as_on_the_cpu(gpu, digits):
    here, there = denoiser_of(), denoiser_of(gpu.name)
    assert_same_steps(here.plan, there.plan, gpu)
    assert np.isfinite([epoch["score"] for epoch in there.epochs()]).all()
    vae = run_of(suited({"model.network": "conv-grid"}), digits).vae.eval()
    vae.about["latents"] = {"mean": 0.5, "std": 1.0}
    here.plan.denoiser.load_state_dict({name: x.cpu() for name, x in there.plan.denoiser.state_dict().items()})
    here.plan.denoiser.steps = there.plan.denoiser.steps = 2
    expected = LatentDiffusion(here.plan.denoiser.eval(), vae).sample(2, 0)
    found = LatentDiffusion(there.plan.denoiser, copy.deepcopy(vae)).to(gpu.device).sample(2, 0)
    assert (found.cpu() - expected).abs().mean() < 0.01


def test_no_built_in_component_or_training_plan_is_left_out(digits):
    chosen = [suited(changes) for changes in CASES.values()]
    used = {one.cls for params in chosen for one in components.components(params)}
    assert {cls for kind in KINDS for cls in components._all(kind).values()} - used == set()

    modules = [
        import_module(file.name)
        for package in (training, diffusion)
        for file in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        if file.name.endswith("plan")
    ]
    plans = {cls for one in modules for cls in vars(one).values() if isinstance(cls, type)}
    loops = [loop for params in chosen if not _downloads(params) for loop in run_of(params, digits).loops]
    trained = {type(loop.plan) for loop in (*loops, denoiser_of())}
    assert {cls for cls in plans if issubclass(cls, TrainingPlan)} - trained == {TrainingPlan}


def _downloads(params: Params):
    return any(one.cls.downloads for one in components.components(params))
