"""The peak signal-to-noise ratio of reconstructions."""

from torch import Tensor

from latentry.metrics.base import Metric


def psnr(x: Tensor, y: Tensor) -> Tensor:
    """Return the PSNR of each image in dB, for pixels in [0, 1]. Equal images get 100."""
    return -10 * (x - y).square().flatten(1).mean(1).clamp(min=1e-10).log10()


class Psnr(Metric):
    label, unit, higher_is_better, format = "PSNR", "dB", True, ".2f"

    def forward(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        return psnr(images, reconstructions)
