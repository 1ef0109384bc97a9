import pytest
import torch
from torch.nn import functional as F

from latentry.components.convolution import Convolution


@pytest.mark.parametrize("by_channel", [False, True])
@pytest.mark.parametrize(("kernel", "stride"), [(1, 1), (3, 1), (3, 2)])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 5, 1, 1), (2, 5, 7, 4), (2, 5, 30, 21)])
def test_every_way_gives_torchs_values_and_gradients(shape, kernel, stride, by_channel):
    torch.manual_seed(0)
    layer = Convolution(shape[1], 6, kernel, stride, by_channel).to(memory_format=torch.channels_last)
    x = torch.randn(shape, requires_grad=True)
    ours, theirs = layer(x), F.conv2d(x, layer.weight, layer.bias, stride, kernel // 2)
    assert torch.allclose(ours, theirs, atol=1e-5)
    assert ours[0, 0].is_contiguous() if by_channel else ours.is_contiguous(memory_format=torch.channels_last)
    gradients = (torch.autograd.grad(y.sin().sum(), (x, *layer.parameters())) for y in (ours, theirs))
    assert all(torch.allclose(*pair, rtol=1e-4, atol=1e-3) for pair in zip(*gradients, strict=True))
