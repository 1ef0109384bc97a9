"""The peak signal-to-noise ratio of reconstructions."""

from torch import Tensor

from latentry.metrics.base import Metric


def psnr(x: Tensor, y: Tensor) -> Tensor:
    """Per image, in dB, for pixels in [0, 1]. Equal images get 100."""
    return -10 * (x - y).square().flatten(1).mean(1).clamp(min=1e-10).log10()


class Psnr(Metric):
    higher_is_better = True

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        return psnr(images, reconstructions)
