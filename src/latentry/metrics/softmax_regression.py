"""Multinomial logistic regression with an L2 penalty, which tunes itself on a fifth of its own examples."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

PENALTIES = (0.1, 0.01, 0.001)  # times half the squared weights, beside the mean cross-entropy
ITERATIONS, TOLERANCE = 100, 1e-3
SMALLEST_SCALE = 1e-3  # of the mean scale. Below it a feature is rounding error, which must not be magnified


class Linear(NamedTuple):
    mean: Tensor
    weights: Tensor  # (features, classes)
    bias: Tensor

    def predict(self, features: Tensor) -> Tensor:
        return ((features - self.mean) @ self.weights + self.bias).argmax(1)


def fit_softmax(features: Tensor, targets: Tensor) -> Linear:
    """`features` (N, D) are in random order, and `targets` count from 0.

    A VAE's units gain from a scale each, and principal components from a shared one. Both are tried, to favour neither.
    """
    mean, variance = features.mean(0), features.var(0, correction=0)
    shared = variance.mean().sqrt().clamp(min=1e-12)
    held, trials = max(1, len(features) // 5), []
    for scale in (variance.sqrt().clamp(min=SMALLEST_SCALE * shared), shared.expand_as(mean)):
        x, solution = (features - mean) / scale, torch.zeros(len(mean) + 1, int(targets.max()) + 1)
        for penalty in PENALTIES:
            solution = _minimise(x[held:], targets[held:], penalty, solution)
            loss = F.cross_entropy(x[:held] @ solution[:-1] + solution[-1], targets[:held])
            trials.append((float(loss), scale, penalty, solution))
    _, scale, penalty, solution = min(trials, key=lambda trial: trial[0])
    solution = _minimise((features - mean) / scale, targets, penalty, solution)
    return Linear(mean, solution[:-1] / scale[:, None], solution[-1])


def _minimise(x: Tensor, targets: Tensor, penalty: float, start: Tensor) -> Tensor:
    """The weights, with the bias as their last row."""
    from scipy.optimize import minimize

    wanted = F.one_hot(targets, start.shape[1]).T.float()

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = torch.from_numpy(flat).float().view_as(start).split(x.shape[1])
        log_p = (weights.T @ x.T + bias.T).log_softmax(0)
        error = (log_p.exp() - wanted) / len(x)
        loss = penalty / 2 * weights.square().sum() - (log_p * wanted).sum() / len(x)
        return float(loss), torch.cat([(error @ x).T + penalty * weights, error.sum(1)[None]]).double().numpy().ravel()

    options = {"maxiter": ITERATIONS, "gtol": TOLERANCE}
    found = minimize(loss_and_gradient, start.double().numpy().ravel(), jac=True, method="L-BFGS-B", options=options)
    return torch.from_numpy(found.x).float().view_as(start)
