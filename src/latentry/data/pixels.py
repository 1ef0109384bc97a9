"""From stored uint8 levels to what a model sees."""

import numpy as np
import torch
from torch import Tensor

from latentry.config.schema import Pixels


def preprocess(levels: Tensor, pixels: Pixels, generator: torch.Generator) -> Tensor:
    """Turn levels into floats in [0, 1] for training. A `dynamic` pixel is 1 with chance level / 255."""
    if pixels == "levels":
        return levels / 255
    if pixels == "threshold":
        return (levels > 127).float()
    if levels.device.type != "cpu":
        return (
            torch.randint(255, levels.shape, generator=generator, dtype=torch.uint8, device=levels.device) < levels
        ).float()
    # On a CPU, raw bytes come many times as fast as bounded integers. The few at 255 are sampled again.
    rng = np.random.default_rng(int(torch.randint(1 << 62, (), generator=generator)))
    noise = rng.bit_generator.random_raw(levels.numel() // 8 + 1).view(np.uint8)[: levels.numel()]
    again = np.flatnonzero(noise == 255)
    noise[again] = rng.integers(0, 255, len(again), np.uint8)
    return torch.from_numpy((noise.reshape(levels.shape) < levels.numpy()).astype(np.float32))


class FixedPixels:
    """The pixel treatment of evaluation.

    Called on a split's batches in order, it gives an image the same noise in any batch.
    """

    SEED = 1

    def __init__(self, pixels: Pixels) -> None:
        self.pixels, self.rng = pixels, np.random.default_rng(self.SEED)

    def __call__(self, levels: np.ndarray) -> Tensor:
        if self.pixels != "dynamic":
            return preprocess(torch.from_numpy(np.array(levels)), self.pixels, torch.default_generator)
        noise = self.rng.random(levels.shape, np.float32)
        return torch.from_numpy(noise < levels / np.float32(255)).float()
