"""Choose the device and the precision."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from latentry.errors import UserError
from latentry.training.allocator import reused_memory

RESIDENT_SHARE = 0.2
NO_KERNELS = ("no kernel image", "invalid device function")  # in the words of CUDA and of ROCm
WITHOUT_THE_CARD = "To use the CPU, set train.device to cpu, or hide the card with CUDA_VISIBLE_DEVICES=-1."


def pick_device(wanted: str = "auto") -> torch.device:
    """Pick the device. A card that torch cannot use is an error, since hours on the CPU would be no favour."""
    if wanted in ("auto", "cuda") and _has_card():
        if fault := _fault_of_card():
            raise UserError(f"This machine has a GPU, but {fault}. {WITHOUT_THE_CARD}")
        return torch.device("cuda")
    if wanted in ("auto", "mps") and torch.backends.mps.is_available():
        return torch.device("mps")
    if wanted not in ("auto", "cpu"):
        raise UserError(f"train.device is {wanted}, which torch does not find on this machine. Set it to auto.")
    return torch.device("cpu")


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def _has_card() -> bool:
    """Ask NVIDIA's management library too, which sees a card whatever the driver's age or the build of torch."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.is_available() or torch.cuda._device_count_nvml() > 0


def _fault_of_card() -> str:
    """Run a kernel, and return why that fails, with the fix. A card that works gives an empty string."""
    build = f"torch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{build} is built without CUDA. Install a CUDA build from pytorch.org"
    try:
        with warnings.catch_warnings(action="ignore"):  # torch's own, about the same, takes a page
            torch.ones((), device="cuda").item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "too old" in cause:
            return (
                f"its driver is too old for {build}, which needs CUDA {torch.version.cuda}. "
                "Update the driver, or install a build of torch for the CUDA version that nvidia-smi shows"
            )
        if any(words in cause for words in NO_KERNELS):
            capability = "{}.{}".format(*torch.cuda.get_device_capability())
            return (
                f"{build} has no kernels for the {torch.cuda.get_device_name()}. "
                f"Install a build of torch for compute capability {capability}"
            )
        return f"it cannot be used ({cause}). nvidia-smi shows whether it is full or failing"
    return ""


def precision_on(device: torch.device, wanted: str = "auto") -> str:
    """Return the precision of training. `auto` is bfloat16 where the hardware has it, and TF32 is CUDA's alone."""
    if wanted != "auto":
        return "float32" if wanted == "tf32" and device.type != "cuda" else wanted
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return "bfloat16" if native else "float32"


def set_cuda_flags(tf32: bool = False) -> None:
    """Make float32 exact unless `tf32`, and kernels repeatable, for the whole process. Only a stage or command may.

    torch has an older and a newer flag for each precision, and raises an error on reading two that disagree.
    """
    cudnn: Any = torch.backends.cudnn
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = tf32
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "tf32" if tf32 else "ieee"
    cudnn.deterministic, cudnn.benchmark = True, False


@contextmanager
def cuda_flags(tf32: bool = False) -> Iterator[None]:
    """Set those flags within the block, and leave the caller's as they were."""
    cudnn: Any = torch.backends.cudnn
    mkldnn: Any = torch.backends.mkldnn
    operations = [torch.backends.cuda.matmul, mkldnn.matmul, cudnn.conv, cudnn.rnn]
    newer, choice = [one.fp32_precision for one in operations], (cudnn.deterministic, cudnn.benchmark)
    products, convolutions = "highest", True  # the older flags' defaults, for a caller who has set the newer ones
    with suppress(RuntimeError):
        products = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        convolutions = cudnn.allow_tf32
    set_cuda_flags(tf32)
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(products)
        cudnn.allow_tf32, (cudnn.deterministic, cudnn.benchmark) = convolutions, choice
        for one, precision in zip(operations, newer, strict=True):
            one.fp32_precision = precision


def resident(data: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move the training set to the device if it fits with room to spare. Otherwise it is streamed from where it is."""
    if device.type == "cpu":
        return data
    room = torch.cuda.mem_get_info()[0] if device.type == "cuda" else torch.mps.recommended_max_memory()
    return data.to(device) if data.nbytes < RESIDENT_SHARE * room else data


@contextmanager
def memory_advice() -> Iterator[None]:
    """Surround heavy work, so that it reuses the memory that it frees, and running out becomes a short message.

    On a GPU, the work is in true float32.
    """
    try:
        with reused_memory(), cuda_flags():
            yield
    except RuntimeError as error:
        if not isinstance(error, torch.OutOfMemoryError) and not any(
            sign in str(error) for sign in ("out of memory", "can't allocate memory")
        ):
            raise
        raise UserError(
            "Out of memory. Double train.accumulate, which passes each batch in micro-batches for the same update, "
            "or lower model.width, data.size or, on a GPU, train.gpu_scale."
        ) from None
