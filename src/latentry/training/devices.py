"""Choose the device and the precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from latentry.errors import UserError
from latentry.training.allocator import reused_memory

RESIDENT_SHARE = 0.2


def pick_device(wanted: str = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    name = next(name for name in present if present[name]) if wanted == "auto" else wanted
    if not present[name]:
        raise UserError(f"train.device is {name}, which torch does not find on this machine. Set it to auto.")
    if name == "cuda":  # float32 must mean float32, and equal params equal weights
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
    return torch.device(name)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """`auto` takes bfloat16 on CPUs that have it in hardware. On a GPU it is the user's choice."""
    if precision == "auto":
        return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return precision == "bfloat16"


def resident(data: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The training set on the device if it fits with room to spare. Otherwise it is streamed from where it is."""
    if device.type == "cpu":
        return data
    room = torch.cuda.mem_get_info()[0] if device.type == "cuda" else torch.mps.recommended_max_memory()
    return data.to(device) if data.nbytes < RESIDENT_SHARE * room else data


@contextmanager
def memory_advice() -> Iterator[None]:
    """Around all heavy work: it reuses the memory that it frees, and running out becomes a short message."""
    try:
        with reused_memory():
            yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and not any(
            sign in str(error) for sign in ("out of memory", "can't allocate memory")
        ):
            raise
        raise UserError(
            "Out of memory. Double train.accumulate, which passes each batch in micro-batches for the same update, "
            "or lower model.width or data.size."
        ) from None
