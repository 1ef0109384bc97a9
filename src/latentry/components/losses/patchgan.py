"""A PatchGAN discriminator (Isola et al. 2017) with the hinge loss, as in Esser et al. 2021."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from latentry.components.losses.base import Loss, Start
from latentry.config.schema import Params, Shape
from latentry.errors import UserError

SLOPE, WIDEST = 0.2, 8


class PatchGan(Loss):
    """A discriminator with a logit for each patch: of 34 pixels a side with 2 layers, and of 70 with 3.

    It has no batch norm, so that an image's term does not depend on the others in its batch.
    """

    adversarial, binary_pixels = True, False

    def __init__(
        self,
        image_shape: Shape,
        patchgan_start: Start = 0.8,
        patchgan_width: Annotated[int, Field(ge=2, le=512)] = 32,
        patchgan_layers: Annotated[int, Field(ge=1, le=6)] = 2,
    ) -> None:
        super().__init__()
        _require_side(min(image_shape[1:]), patchgan_layers)
        self.start, self.layers = patchgan_start, nn.Sequential()
        widths = [image_shape[0], *(patchgan_width * min(2**depth, WIDEST) for depth in range(patchgan_layers + 1))]
        for depth, (inputs, outputs) in enumerate(pairwise(widths)):
            conv = nn.Conv2d(inputs, outputs, 4, stride=2 if depth < patchgan_layers else 1, padding=1)
            nn.init.kaiming_normal_(conv.weight, SLOPE)
            self.layers.extend([conv, nn.LeakyReLU(SLOPE)])
        self.layers.append(nn.Conv2d(widths[-1], 1, 4, padding=1))

    @classmethod
    def check_params(cls, params: Params, options: Mapping[str, Any]) -> None:
        for side in filter(None, [*(params.data.sides or ()), params.train.crop_side]):
            _require_side(side, options["patchgan_layers"])

    def logits(self, x: Tensor) -> Tensor:
        """Return logits (batch, patches), which are above 0 where a patch looks real."""
        return self.layers(2 * x - 1).float().flatten(1)

    def forward(self, reconstructions: Tensor) -> Tensor:
        return -self.logits(reconstructions).mean(1)

    def discriminator_loss(self, images: Tensor, reconstructions: Tensor) -> Tensor:
        """Return 1 for a discriminator that cannot tell them apart, and 0 for one that always can."""
        return (F.relu(1 - self.logits(images)) + F.relu(1 + self.logits(reconstructions))).mean(1) / 2


def _require_side(side: int, layers: int) -> None:
    if side < (least := 3 * 2**layers):
        raise UserError(
            f"patchgan needs {least} pixels a side, not {side}. "
            "Raise data.size or train.crop, or lower objective.patchgan_layers."
        )
