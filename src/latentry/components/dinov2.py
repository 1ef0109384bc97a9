"""DINOv2's features of images (Oquab et al. 2023), in which KID is measured and which distillation teaches."""

import hashlib
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.colour import as_rgb
from latentry.components.hub import HubNetwork

DINOV2 = HubNetwork(
    "timm/vit_small_patch14_dinov2.lvd142m",
    88,
    "take distillation, kid and sample_kid out of objective.losses, evaluate.metrics and selection.rule, "
    "and set generate.kid to false",
)
# It was trained on views of 98 and 224 pixels. The smaller costs a fifth as much.
PATCH, SMALLEST_SIDE, LARGEST_SIDE = 14, 98, 224
PIXELS_PER_BATCH = 1 << 18
REMEMBERED_IMAGES = 20_000

# The latest class tokens, by a digest of the weights and the image. Metrics meet the same real images again and again.
_tokens: dict[bytes, Tensor] = {}


def input_side(height: int, width: int) -> int:
    """Return the side of the square that DINOv2 is given: about an image's own, within those it was trained on."""
    return min(max(round(math.sqrt(height * width) / PATCH) * PATCH, SMALLEST_SIDE), LARGEST_SIDE)


class _Linear(nn.Linear):
    """A frozen linear layer that a CPU runs in oneDNN. torch would choose MKL, which is half as fast on AMD's."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and x.dtype == self.weight.dtype and torch.backends.mkldnn.is_available():
            return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
        return super().forward(x)


class Dinov2(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = DINOV2.load(dynamic_img_size=True)
        for layer in self.network.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = _Linear
        self.mean, self.std = (
            nn.Buffer(torch.tensor(self.network.pretrained_cfg[key]).view(3, 1, 1)) for key in ("mean", "std")
        )

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """Return the class tokens (..., 384) of images (..., C, H, W) in [0, 1], rounded as if they were saved."""
        side, found = input_side(*images.shape[-2:]), []
        network = hashlib.sha256(next(self.parameters()).numpy(force=True).tobytes() + repr(images.shape[-2:]).encode())
        for some in as_rgb(images).flatten(0, -4).split(PIXELS_PER_BATCH // side**2):
            levels = (some.clamp(0, 1) * 255).round().to("cpu", torch.uint8)
            keys = [network.digest() + hashlib.sha256(image.tobytes()).digest() for image in levels.numpy()]
            known = {key: _tokens.pop(key) for key in keys if key in _tokens}
            if new := [row for row, key in enumerate(keys) if key not in known]:
                known |= zip((keys[row] for row in new), self._class_tokens(levels[new] / 255, side), strict=True)
            found += [known[key] for key in keys]
            _tokens.update(known)
            for key in list(_tokens)[:-REMEMBERED_IMAGES]:
                del _tokens[key]
        return torch.stack(found).unflatten(0, images.shape[:-3])

    def _class_tokens(self, images: Tensor, side: int) -> Tensor:
        resized = F.interpolate(images.to(self.mean.device), (side, side), mode="bicubic", antialias=True).clamp(0, 1)
        return self.network((resized - self.mean) / self.std).to("cpu", copy=True)  # a view would keep every token
