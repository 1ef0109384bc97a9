"""How many images a device takes at once outside training."""

from functools import cache

import torch

VALUES_PER_BATCH, MOST_IMAGES = 400_000, 512  # on a CPU, whose caches hold no more
BYTES_FOR_ONE_BATCH, MOST_BATCHES = 2 << 30, 32  # with room for the trials that share a GPU


def batch_size(values: int, device: torch.device) -> int:
    """Choose a batch size for images of this many values. A GPU takes several of the CPU's, by its free memory."""
    batches = max(1, min(MOST_BATCHES, _memory(device) // BYTES_FOR_ONE_BATCH))
    return max(1, min(batches * MOST_IMAGES, batches * VALUES_PER_BATCH // values))


@cache
def _memory(device: torch.device) -> int:
    """Return the bytes that were free at the first call. A caller may ask twice in one loop, so it must not change."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(device)[0])
    return torch.mps.recommended_max_memory() if device.type == "mps" else 0
