"""Libraries of the `diffusion` extra, imported when first needed."""

import importlib
from types import ModuleType

from latentry.errors import UserError


def library(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"This needs {error.name}, from latentry's `diffusion` extra: run `pip install diffusers timm`."
        ) from None
