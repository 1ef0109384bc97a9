"""Users' own components of every kind, from a folder of their own. The examples are among them."""

import contextlib
import json
import math
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from small import fit, small, vae_run
from torch import distributions as D

import latentry
from latentry.config.check import check_params
from latentry.config.file import parse
from latentry.config.imports import import_object
from latentry.config.space import read_space
from latentry.errors import UserError
from latentry.evaluation.splits import HeldOut, means_and_errors
from latentry.metrics.elbo import elbo
from latentry.metrics.nll import nll
from latentry.models.saving import weights_of
from latentry.record import logged_params
from latentry.search.candidates import candidates
from latentry.training import checkpoint

EXAMPLES = Path(__file__).parents[2] / "examples"
OWN = """
import torch
from torch import distributions as D, nn
from my_layers import SCALE

class Laplace(nn.Module):
    takes_score_function = True
    def forward(self, encoded):
        centre, log_scale = encoded.chunk(2, 1)
        return D.Laplace(centre, log_scale.exp())

class Student(nn.Module):  # it has no inverse CDF
    def forward(self, encoded):
        centre, log_scale = encoded.chunk(2, 1)
        return D.StudentT(8.0, centre, log_scale.exp())

class Wide(nn.Module):
    def __init__(self, latent_shape, times: float = 1.0):
        super().__init__()
        self.shape, self.times, self.unused = latent_shape, times, nn.Parameter(torch.zeros(3))
    def forward(self):
        return D.Normal(torch.zeros(self.shape), SCALE * self.times)

class Positive(Wide):
    def forward(self):
        return D.Exponential(torch.ones(self.shape))

class Coins(nn.Module):
    def forward(self, output):
        return D.Bernoulli(logits=output)

class Pixels(nn.Module):
    parameters_per_value = 2
    def forward(self, output):
        centre, log_scale = output.chunk(2, 1)
        return D.Laplace(centre, log_scale.clamp(-4, 2).exp())

class FalseMass(Pixels):
    measure = "mass"

class Map(nn.Module):
    spatial = True
    def __init__(self, image_shape, encoder_outputs, decoder_inputs, output_shape):
        super().__init__()
        self.encode = nn.Conv2d(image_shape[0], encoder_outputs, 4, 4)
        self.decode = nn.ConvTranspose2d(decoder_inputs, output_shape[0], 4, 4)

class Undeclared(Map):
    spatial = False

class Classify(nn.Module):
    def __init__(self, latent_shape, kinds: int):
        super().__init__()
        self.head = nn.Linear(latent_shape[0], kinds)
    def forward(self, latents, labels):
        return nn.functional.cross_entropy(self.head(latents), labels, reduction="none")

class Summed(nn.Module):
    def forward(self, latents):
        return latents.sum()

class Bounded(Wide):
    def forward(self):
        return D.Uniform(torch.full(self.shape, -9.0), 9.0)

class Scalar(Wide):
    def forward(self):
        return D.Laplace(0.0, 1.0)

class Unsaved(nn.Module):
    def __init__(self, latent_shape):
        super().__init__()
        self.mean = torch.randn(latent_shape)
    def forward(self):
        return D.Normal(self.mean, 1.0)

class Pair(nn.Linear):
    def __init__(self, latent_size):
        super().__init__(144, latent_size)
    def encode(self, x):
        return self(x.flatten(1)), self(x.flatten(1))

class Typo(Wide):
    def forward(self):
        return D.Normal(torch.zeros(self.shap), 1)
"""
MIXTURE, LEVELS = {"model__prior": "mixture_prior:Mixture", "model__modes": 3}, {"data__pixels": "levels"}
SCORE = {"objective__estimator": "score", "objective__samples": 2}
CASES = {
    "prior": MIXTURE,
    "network with dropout": {"model__network": "gated_network:Gated", "model__hidden": 24},
    "posterior": {"model__posterior": "mine:Laplace"},
    "posterior with no inverse CDF": {"model__posterior": "mine:Student", "model__prior": "mine:Wide"},
    "mass": {"model__likelihood": "mine:Coins", "objective__samples": 2},
    "density": {"model__likelihood": "mine:Pixels", **LEVELS},
    "spatial": {"model__network": "mine:Map", "model__posterior": "mine:Laplace", "train__crop": 8},
    "spatial prior": {"model__network": "mine:Map", **MIXTURE},
    "prior over a ladder": {"model__network": "ladder", "model__width": 8, **MIXTURE},
    "loss": {"objective__losses": {"total_correlation:TotalCorrelation": 1}},
    "loss with weights": {"objective__losses": {"mine:Classify": 1}, "objective__kinds": 4},
}


def forget():
    for name in ("mine", "my_layers", *(path.stem for path in EXAMPLES.glob("*.py"))):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def folder(here, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    shutil.copytree(EXAMPLES, here, dirs_exist_ok=True)
    (here / "mine.py").write_text(OWN)
    (here / "my_layers.py").write_text("SCALE = 2.0\n")
    yield here
    forget()


@pytest.fixture(scope="module")
def patches(digits):
    return digits[np.arange(320) % 4, :, 8:20, 8:20], digits[np.arange(16) % 4, :, 8:20, 8:20], np.arange(320) % 4


@pytest.mark.parametrize("case", CASES)
def test_it_trains_resumes_exactly_and_loads_elsewhere_with_trust(case, patches, folder, tmp_path_factory, monkeypatch):
    params, held_out = small(train__batch_size=20, train__epochs=2, **CASES[case]), patches[1]
    check_params(params)
    before, whole = torch.get_rng_state(), vae_run(params, *patches)
    untrained = elbo(whole.vae.eval(), {"images": held_out}).neg_elbo.mean()
    list(whole.epochs())
    assert torch.equal(torch.get_rng_state(), before)
    bound = elbo(whole.vae, {"images": held_out}, 8)
    assert nll(whole.vae, {"images": held_out}, 20).mean() < bound.neg_elbo.mean() < untrained - 3
    assert elbo(whole.vae, {"images": held_out}, 8, batch_size=5).neg_elbo == pytest.approx(bound.neg_elbo, abs=0.01)

    monkeypatch.setattr(checkpoint.Checkpoint, "due", True)
    torch.manual_seed(1)
    with contextlib.closing(vae_run(params, *patches, checkpoint=folder / "state").epochs()) as epochs:
        next(epochs)
    list((resumed := vae_run(params, *patches, checkpoint=folder / "state")).epochs())
    assert weights_of(resumed.vae) == weights_of(whole.vae)

    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    whole.vae.save("model")
    forget()
    loaded = latentry.load("model", trust=True)
    assert elbo(loaded, {"images": held_out}, 8).terms() == bound.terms()
    assert torch.equal(loaded.sample(3, seed=1), whole.vae.sample(3, seed=1))
    assert not torch.equal(loaded.sample(3, seed=1), loaded.sample(3, seed=2))
    assert loaded.likelihood.measure == ("density" if case == "density" else "mass")
    assert not loaded.posterior_module.bounded_support


def test_a_kl_that_torch_knows_is_in_closed_form(patches):
    vae = vae_run(small(model__posterior="mine:Laplace", model__prior="mine:Wide"), *patches).vae.eval()
    sample = vae.outputs(torch.zeros(1, 1, 12, 12), torch.randn(20_000, 1, 8)).sample
    assert sample.unit_kl.shape == (1, 8)
    assert sample.kl.item() == pytest.approx(-sample.log_ratio.mean().item(), rel=0.03)


@pytest.fixture
def saved(patches, folder):
    fit(small(model__prior="mine:Wide", train__epochs=1), *patches[:2]).save(folder / "model")
    forget()
    return folder / "model"


def test_loading_imports_nothing_that_a_model_names_without_trust(saved, folder):
    for source in (folder / "mine.py", saved / "code/mine.py"):
        source.write_text("open('ran', 'w')\n" + OWN)
    for params in ("", "model: {prior: 'mine:Positive'}"):
        (folder / "params.yaml").write_text(params)
        with pytest.raises(UserError, match=r"would import and run 'mine:Wide'.*trust=True"):
            latentry.load(saved)
    assert not (folder / "ran").exists()


def test_a_name_in_the_projects_params_runs_the_projects_code_and_never_the_models(saved, folder):
    (folder / "params.yaml").write_text("model: {prior: 'mine:Wide'}")
    (saved / "code/mine.py").write_text("open('ran', 'w')\n" + OWN)
    (folder / "mine.py").write_text(OWN + "\n# A harmless edit\n")
    assert latentry.load(saved).prior().stddev[0] == 2
    assert not (folder / "ran").exists()


def test_a_model_is_not_loaded_with_code_that_would_change_its_results(saved, folder):
    (folder / "params.yaml").write_text("model: {prior: 'mine:Wide'}")
    (folder / "my_layers.py").write_text("SCALE = 3.0\n")
    with pytest.raises(UserError, match=r"has changed since this model was saved.*--trust"):
        latentry.load(saved)
    assert latentry.load(saved, trust=True).prior().stddev[0] == 2
    assert import_object("my_layers:SCALE") == 3
    assert json.loads((saved / "config.json").read_text())["code"] == ["mine.py", "my_layers.py"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (MIXTURE | {"model__modes": "many"}, r"model\.modes must be a whole number"),
        (MIXTURE | {"model__mode": 2}, r"nearest is model\.modes"),
        ({"model__modes": 2}, r"model\.modes is not a param"),
        ({"model__prior": "vampp"}, "Did you mean vamp"),
        ({"model__prior": "absent:Prior"}, r"Put absent\.py in"),
        ({"model__prior": "mine.py:Wide"}, "is not module:Class"),
        ({"model__prior": "mine:Narrow"}, "has no Narrow. Its classes: Laplace"),
        ({"model__prior": "os:system"}, r"not a subclass of torch\.nn\.Module"),
        ({"model__prior": "mine:Typo"}, r"mine\.py, line \d+: AttributeError"),
        ({"model__prior": "mine:Bounded"}, "the same support"),
        ({"model__prior": "mine:Scalar"}, "Build it from `latent_shape`"),
        ({"model__prior": "mine:Unsaved"}, "register_buffer"),
        ({"model__network": "mine:Pair"}, "must give one tensor"),
        ({"model__prior": "mine:Positive"}, "gives no density to latents"),
        ({"model__posterior": "categorical", **MIXTURE}, "needs latents that are real"),
        ({"model__network": "mine:Undeclared"}, "declare `spatial = True`"),
        ({"model__network": "mine:Map", "train__crop": 8, **MIXTURE}, "map of any size"),
        ({"model__likelihood": "mine:Coins", **LEVELS}, "no probability to some levels pixels"),
        ({"model__likelihood": "mine:FalseMass", **LEVELS}, "do not sum to 1"),
        ({**SCORE, "model__posterior": "mine:Laplace", "model__prior": "full-gaussian"}, "has none to this prior"),
        ({"objective__losses": {"mine:Classify": 1}}, r"needs objective\.kinds"),
        ({"objective__losses": {"mine:Summed": 1}}, "a value for each image"),
        ({"evaluate__metrics": ["mine:Summed"]}, "must declare `higher_is_better"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_named(changes, message, patches):
    with pytest.raises(UserError, match=message):
        fit(small(**changes), *patches[:2])


def test_a_file_edited_between_two_runs_in_one_process_is_imported_again(patches, folder, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for scale in (2, 3):
        (folder / "my_layers.py").write_text(f"SCALE = {scale}.0\n")
        assert vae_run(small(model__prior="mine:Wide"), *patches).vae.prior().stddev[0] == scale


def test_options_are_logged_and_searched_where_they_apply():
    assert logged_params(small(model__prior="mixture_prior:Mixture"))["model.modes"] == 10
    check_params(params := parse({"model": {"prior": ["standard", "mixture_prior:Mixture"], "modes": [10, 20]}}))
    tried = [tuple(choice.values()) for choice in candidates(params, read_space(params), 9)]
    assert tried == [("standard", 10), ("mixture_prior:Mixture", 10), ("mixture_prior:Mixture", 20)]


def test_a_loss_term_has_a_curve_and_stays_out_of_the_nats(patches):
    name = "total_correlation:TotalCorrelation"
    runs = [vae_run(small(objective__losses={name: weight}), *patches) for weight in (1e-6, 50)]
    light, heavy = (list(run.epochs())[-1] for run in runs)
    assert heavy[f"train_{name}"] < light[f"train_{name}"]
    assert heavy["validation_neg_elbo"] == elbo(runs[1].vae, {"images": patches[1]}).terms()["neg_elbo"]


def test_the_total_correlation_estimate_matches_the_closed_form_for_gaussians():
    torch.manual_seed(0)
    between = torch.tensor([[1.0, 0.8, 0.3], [0.8, 1.0, 0.5], [0.3, 0.5, 1.0]])
    covariance = between + 0.25 * torch.eye(3)
    exact = 0.5 * (covariance.diagonal().log().sum() - covariance.logdet())
    estimator, estimates = import_object("total_correlation:TotalCorrelation")(100_000), []
    for _ in range(10):
        q = D.Independent(D.Normal(D.MultivariateNormal(torch.zeros(3), between).sample((1024,)), 0.5), 1)
        estimates.append(estimator(q, q.sample()).mean())
    assert torch.stack(estimates).mean().item() == pytest.approx(exact.item(), abs=0.04)
    assert exact > 0.3


def test_the_example_metric_known_answer_and_in_a_splits_metrics(patches):
    edge = torch.tensor([[[[0.0, 1.0], [0.0, 1.0]]]])
    assert import_object("edge_metric:EdgeError")()(edge, torch.zeros_like(edge)).tolist() == [0.5]
    params = small(evaluate__metrics=["edge_metric:EdgeError", "psnr"])
    held_out = HeldOut(
        fit(params, *patches[:2]),
        {"images": patches[1], "labels": patches[2][:16], "digests": np.arange(16), "contents": np.arange(16)},
        params,
    )
    found = means_and_errors(held_out.values)
    assert 0 < found["edge_metric:EdgeError_stderr"] < found["edge_metric:EdgeError"] < 1
    assert math.isfinite(found["psnr"])


def test_every_example_is_short():
    assert max(len(path.read_text().splitlines()) for path in EXAMPLES.glob("*.py")) < 60
