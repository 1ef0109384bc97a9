"""`make gradients`: the variance of each estimator of the encoder's gradient, on one trained model and one batch."""

import torch

from latentry.config.schema import Objective, Params
from latentry.data.named import read_sample
from latentry.data.pixels import FixedPixels
from latentry.models.objective import negative_bound
from latentry.training.vae_run import VaeRun

SAMPLES, BATCH, REPEATS = 2, 64, 1000
MODEL = {"model.network": "residual-mlp", "model.width": 64, "model.blocks": 1, "model.latent_size": 16}
TRAINING = {"train.epochs": 10, "train.batch_size": 128, "train.precision": "float32", "train.device": "cpu"}


def pathwise(vae, x, noise):
    outputs = vae.outputs(x, noise)
    return negative_bound(outputs.distortion, outputs.sample, Objective(samples=SAMPLES), 1.0)


def score(vae, x, noise):
    outputs = vae.outputs(x, noise, pathwise=False)
    return negative_bound(outputs.distortion, outputs.sample, Objective(samples=SAMPLES, estimator="score"), 1.0)


def bare_score(vae, x, noise):
    """With no control variate, which latentry does not offer."""
    outputs = vae.outputs(x, noise, pathwise=False)
    return (outputs.distortion.detach() * outputs.sample.log_q).mean() + outputs.sample.kl.mean()


def moments(vae, x, estimator):
    """The gradient's mean, and its variance summed over the encoder's weights."""
    weights, total, squares = list(vae.network.encoder.parameters()), 0, 0
    for _ in range(REPEATS):
        value = estimator(vae, x, torch.randn(SAMPLES, len(x), *vae.latent_shape))
        gradient = torch.cat([part.flatten() for part in torch.autograd.grad(value, weights)]).double()
        total, squares = total + gradient, squares + gradient.square().sum()
    return total / REPEATS, float((squares - total.square().sum() / REPEATS) / (REPEATS - 1))


torch.set_num_threads(1)
torch.manual_seed(0)
digits = read_sample()[0][1].copy()
print("| Posterior | Estimator | Variance | Against the first | Its mean's cosine with the score function's |")
print("|---|---|--:|--:|--:|")
for posterior, first in (("gaussian", "Reparameterisation"), ("categorical", "Gumbel-softmax")):
    params = Params().replace({"data.pixels": "dynamic"} | MODEL | TRAINING | {"model.posterior": posterior})
    run = VaeRun(params, {"images": digits[:9000]}, {"images": digits[9000:]})
    list(run.epochs())
    batch = FixedPixels("dynamic")(digits[:BATCH])
    estimators = {first: pathwise, "Score function": score, "The same with no control variate": bare_score}
    found = {name: moments(run.vae, batch, estimator) for name, estimator in estimators.items()}
    for name, (mean, variance) in found.items():
        cosine = f"{torch.cosine_similarity(mean, found['Score function'][0], 0):.2f}" if name == first else ""
        print(f"| {posterior} | {name} | {variance:,.0f} | {variance / found[first][1]:,.1f}x | {cosine} |", flush=True)
