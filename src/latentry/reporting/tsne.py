"""Exact t-SNE (van der Maaten and Hinton 2008). For a report's thousand points it is quicker than a tree code."""

import math

import numpy as np
import torch
from torch import Tensor

PERPLEXITY, BISECTIONS = 30, 24
PHASES = ((250, 12.0, 0.5), (250, 1.0, 0.8))  # steps, exaggeration, momentum


def affinities(x: Tensor, perplexity: float) -> Tensor:
    """(N, N), symmetric, with a sum of 1. Each point's Gaussian has the width that gives it this perplexity."""
    distances = torch.cdist(x.double(), x.double()).square_()
    distances = (distances / distances.mean()).float().fill_diagonal_(1e20)
    distances -= distances.amin(1, keepdim=True)
    log_precision, step = torch.zeros(len(x), 1), 16.0
    for _ in range(BISECTIONS):
        logits = (distances * -log_precision.exp()).clamp_(min=-50)
        total = (p := logits.exp()).sum(1, keepdim=True)
        entropy = total.log() - logits.mul_(p).sum(1, keepdim=True) / total
        log_precision += step * (entropy - math.log(perplexity)).sign()
        step /= 2
    p /= total
    return (p + p.T) / (2 * len(x))


def tsne(points: np.ndarray) -> np.ndarray:
    """(N, 2), starting from the first two principal components."""
    x, count = torch.from_numpy(points - points.mean(0)).float(), len(points)
    p = affinities(x, min(PERPLEXITY, (count - 1) / 3))
    left, sizes, _ = torch.linalg.svd(x, full_matrices=False)
    y = left[:, :2] * sizes[:2]
    y *= 1e-4 / y[:, 0].std()
    ones, kernel, forces = torch.ones(count, 1), torch.empty_like(p), torch.empty_like(p)
    for steps, exaggeration, momentum in PHASES:
        update, gains = torch.zeros_like(y), torch.ones_like(y)
        for _ in range(steps):
            norms = y.square().sum(1, keepdim=True)
            torch.mm(torch.cat([y, norms + 1, ones], 1), torch.cat([-2 * y, ones, norms], 1).T, out=kernel)
            total = float(kernel.reciprocal_().sum()) - count  # of 1 / (1 + distance²), over pairs
            torch.sub(p, kernel, alpha=1 / (total * exaggeration), out=forces).mul_(kernel)
            pulled = (torch.cat([y, ones], 1).T @ forces).T
            gradient = 4 * exaggeration * (pulled[:, 2:] * y - pulled[:, :2])
            gains = torch.where(update * gradient < 0, gains + 0.2, gains * 0.8).clamp(min=0.01)
            update = momentum * update - 50 * gains * gradient
            y += update
    return y.numpy()
