"""Choose the device and the precision."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from latentry.errors import UserError
from latentry.training.allocator import reused_memory

RESIDENT_SHARE = 0.2
NO_KERNELS = ("no kernel image", "invalid device function")  # in the words of CUDA and of ROCm


def pick_device(wanted: str = "auto") -> torch.device:
    """Pick the device. `auto` passes over a card that this build of torch cannot run on."""
    if wanted in ("auto", "cuda") and torch.cuda.is_available():
        if _has_kernels():
            # float32 must mean float32, and equal params equal weights.
            torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True
            return torch.device("cuda")
        if wanted == "cuda":
            raise UserError(f"train.device is cuda, but {_no_kernels()}, or set train.device to auto.")
    if wanted in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if wanted not in ("auto", "cpu"):
        raise UserError(f"train.device is {wanted}, which torch does not find on this machine. Set it to auto.")
    return torch.device("cpu")


def describe(device: torch.device, wanted: str = "cpu") -> str:
    """Name the device, with the reason if `wanted` is auto and a card was passed over."""
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    passed_over = wanted == "auto" and torch.cuda.is_available()
    return f"{device.type}, since {_no_kernels()}" if passed_over else device.type


def _has_kernels() -> bool:
    """Run a kernel to see whether the card works, since `is_available` asks only the driver."""
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own, about the same, takes a page
            return bool(torch.ones((), device="cuda").item())
    except RuntimeError as error:
        if any(words in str(error) for words in NO_KERNELS):
            return False
        cause = str(error).partition("\n")[0]  # such as a card that is full: hours on the CPU would be no favour
        raise UserError(f"The GPU cannot be used ({cause}). Free it, or set train.device to cpu.") from None


def _no_kernels() -> str:
    capability = "{}.{}".format(*torch.cuda.get_device_capability())
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()}. "
        f"To use that card, install a build of torch for compute capability {capability}"
    )


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    """Tell whether to train in bfloat16.

    `auto` does on CPUs that have it in hardware, and on a GPU it is the user's choice.
    """
    if precision == "auto":
        return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return precision == "bfloat16"


def resident(data: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move the training set to the device if it fits with room to spare. Otherwise it is streamed from where it is."""
    if device.type == "cpu":
        return data
    room = torch.cuda.mem_get_info()[0] if device.type == "cuda" else torch.mps.recommended_max_memory()
    return data.to(device) if data.nbytes < RESIDENT_SHARE * room else data


@contextmanager
def memory_advice() -> Iterator[None]:
    """Surround heavy work, so that it reuses the memory that it frees, and running out becomes a short message."""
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
