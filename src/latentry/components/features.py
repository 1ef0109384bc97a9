"""Features of an ImageNet classifier, for the perceptual loss and the Fréchet distance."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.optional import library
from latentry.errors import UserError

FEATURE_NETWORK = "timm/resnet18.a1_in1k"
POOLED_SIDE = 64


class Features(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        try:
            self.network = library("timm").create_model(f"hf-hub:{FEATURE_NETWORK}", True, features_only=True)
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Cannot get {FEATURE_NETWORK} from huggingface.co ({str(error).splitlines()[0]}). Run once with "
                "a network, or do without it: objective.perceptual 0 and generate.frechet false."
            ) from None
        self.mean, self.std = (
            nn.Buffer(torch.tensor(self.network.pretrained_cfg[key]).view(3, 1, 1)) for key in ("mean", "std")
        )
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> list[Tensor]:
        """Maps at five depths, for grey or colour images in [0, 1]."""
        return self.network((x - self.mean) / self.std)

    def pooled(self, x: Tensor) -> Tensor:
        """(N, 512): the last map, averaged over positions. Small images are first enlarged."""
        if min(x.shape[2:]) < POOLED_SIDE:
            x = F.interpolate(x, scale_factor=POOLED_SIDE / min(x.shape[2:]), mode="bilinear")
        return self(x)[-1].mean((2, 3))
