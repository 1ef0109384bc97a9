"""Turn images of any number of channels into RGB, for pretrained networks and for display."""

from torch import Tensor


def as_rgb(images: Tensor) -> Tensor:
    """Return the first three channels of images (..., C, H, W), or with fewer the first one as grey."""
    if images.shape[-3] >= 3:
        return images[..., :3, :, :]
    return images[..., :1, :, :].expand(*images.shape[:-3], 3, -1, -1)
