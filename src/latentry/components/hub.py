"""Feature networks from huggingface.co. One that is in the cache is read from there, with no request."""

import copy
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from latentry.components.optional import library
from latentry.errors import UserError


class HubNetwork(NamedTuple):
    name: str
    megabytes: int
    without: str  # what to change in params.yaml so that it is not needed

    def folder(self) -> Path | None:
        """Return the network's folder in the cache, if it is all there."""
        config, weights = (cached_file(self.name, file) for file in ("config.json", "model.safetensors"))
        return config.parent if config and weights else None

    def load(self, **options: Any) -> Any:
        """Load the network as timm makes it from `options`, and freeze it."""
        if (folder := self.folder()) is None:
            print(f"Downloading {self.name} ({self.megabytes} MB) from huggingface.co, once.", file=sys.stderr)
        source = f"local-dir:{folder}" if folder else f"hf-hub:{self.name}"
        try:
            return copy.deepcopy(_created(library("timm").create_model, source, **options))
        except (OSError, RuntimeError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise UserError(
                f"Cannot get {self.name} from huggingface.co ({cause}).\n"
                f"Run once with a network, or do without it: {self.without}."
            ) from None


def cached_file(name: str, file: str) -> Path | None:
    found = library("huggingface_hub.file_download").try_to_load_from_cache(name, file)
    return Path(found) if isinstance(found, str) else None


@cache
def _created(create: Callable[..., Any], source: str, **options: Any) -> Any:
    """Create a network once, since a metric is built for every validation, and VGG-16 takes seconds."""
    with torch.random.fork_rng([]):
        return create(source, True, **options).eval().requires_grad_(False)
