"""A convolution for narrow networks and small maps, where a CPU spends more on setting one up than on its sums."""

import torch
from torch import Tensor, nn

SMALL_MAPS = 256  # positions in a batch, up to which oneDNN's set-up outweighs its faster kernels


class Convolution(nn.Conv2d):
    """A convolution that keeps a map's sides, but for the stride, and that trains faster in float32 on a CPU.

    The output is channels-last, or `by_channel`: with each channel contiguous, as arithmetic on a few of them needs.
    """

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, by_channel: bool = False) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2)
        self.by_channel = by_channel

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        if self.weight.dtype != torch.float32:  # latents stay in float32 in a model that was cast
            x = x.to(self.weight.dtype)
        quick = self.training and x.is_cpu and not torch.is_autocast_enabled("cpu")
        if quick and self.kernel_size == self.stride == (1, 1):
            return self._product(x)
        if quick and x.numel() <= SMALL_MAPS * self.in_channels * self.stride[0] ** 2:
            y = torch.ops.aten.thnn_conv2d(x, self.weight, self.kernel_size, self.bias, self.stride, self.padding)
        else:
            y = super().forward(x)
        return y.contiguous() if self.by_channel else y

    def _product(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        count, channels, *sides = x.shape
        positions, weight = x.permute(0, 2, 3, 1).reshape(-1, channels), self.weight.view(-1, channels)
        if self.by_channel:
            return torch.addmm(self.bias[:, None], weight, positions.T).view(-1, count, *sides).transpose(0, 1)
        return torch.addmm(self.bias, positions, weight.T).view(count, *sides, -1).permute(0, 3, 1, 2)
