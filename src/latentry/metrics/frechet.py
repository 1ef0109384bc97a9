"""The Fréchet distance between two sets of features."""

import torch
from torch import Tensor

FEWEST_FOR_FRECHET = 1000  # images, for the covariances of DINOv2's 384 features


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Return, for Gaussians fitted to two sets of features (N, D), |m - m'|^2 + tr(S + S' - 2 (S S')^(1/2))."""
    a, b = a.cpu().double(), b.cpu().double()
    # With S = A'A, the trace of that root is the sum of the singular values of A B'. QR keeps A small.
    root_a, root_b = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5).R for x in (a, b))
    trace = root_a.square().sum() + root_b.square().sum() - 2 * torch.linalg.svdvals(root_a @ root_b.T).sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + trace)
