"""How alike images look. None of this is in nats."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from latentry.evaluation.bounds import posteriors
from latentry.models.vae import VAE

SEED = 5


def psnr(x: Tensor, y: Tensor) -> Tensor:
    """Per image, in dB, for pixels in [0, 1]. Equal images get 100."""
    return -10 * (x - y).square().flatten(1).mean(1).clamp(min=1e-10).log10()


def ssim(x: Tensor, y: Tensor) -> Tensor:
    """Per image (Wang et al. 2004): a Gaussian window of 11 pixels, or the whole of a shorter side."""

    def blur(images: Tensor) -> Tensor:
        for axis in (2, 3):
            size = min(11, images.shape[axis])
            window = F.softmax(-((torch.arange(size, device=x.device) - (size - 1) / 2) ** 2) / (2 * 1.5**2), 0)
            images = images.unfold(axis, size, 1) @ window
        return images

    mean_x, mean_y = blur(x), blur(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    light = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (blur(x * y) - product) + 0.03**2) / (blur(x * x + y * y) - squares + 0.03**2)
    return (light * structure).flatten(1).mean(1)


@torch.no_grad()
def fidelity(vae: VAE, images: np.ndarray) -> dict[str, float]:
    """Mean PSNR and SSIM of the pictures of sampled latents."""
    rng, sums = np.random.default_rng(SEED), np.zeros(2)
    for x, q in posteriors(vae, images):
        noise = torch.from_numpy(rng.standard_normal(q.mean.shape, np.float32)).to(x.device)
        pictures = vae.pictures(q.from_noise(noise))
        sums += [float(measure(x, pictures).cpu().double().sum()) for measure in (psnr, ssim)]
    return dict(zip(("psnr", "ssim"), (sums / len(images)).tolist(), strict=True))


def frechet_distance(a: Tensor, b: Tensor) -> float:
    """Between Gaussians fitted to two sets of features (N, D): |m - m'|^2 + tr(S + S' - 2 (S S')^(1/2))."""
    a, b = a.cpu().double(), b.cpu().double()
    # With S = A'A, the trace of that root is the sum of the singular values of A B'. QR keeps A small.
    root_a, root_b = (torch.linalg.qr((x - x.mean(0)) / (len(x) - 1) ** 0.5).R for x in (a, b))
    spread = root_a.square().sum() + root_b.square().sum() - 2 * torch.linalg.svdvals(root_a @ root_b.T).sum()
    return float((a.mean(0) - b.mean(0)).square().sum() + spread)
