"""Libraries of the `diffusion` extra, imported when first needed."""

import importlib
from types import ModuleType

from latentry.environment import variables
from latentry.errors import UserError


def library(name: str) -> ModuleType:
    try:
        with variables({"HF_HUB_DISABLE_TELEMETRY": "1"}):  # the Hugging Face client reads it when it is imported
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}, of latentry's `diffusion` extra: run `pip install diffusers timm torchmetrics`."
        ) from None
