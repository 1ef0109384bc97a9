"""What the stages after `prepare` start from."""

from pathlib import Path

from latentry.config.file import read_params
from latentry.config.schema import Params
from latentry.data.location import find
from latentry.data.prepared import Prepared, settle_pixels
from latentry.project import paths


def read_inputs(folder: Path = Path()) -> tuple[Params, Prepared]:
    """The params, with `data.pixels: auto` settled, and the prepared images."""
    params, data = read_params(folder / paths.PARAMS), Prepared.open(folder / paths.PREPARED)
    return settle_pixels(params, data), data


def with_pretrained_path(params: Params) -> Params:
    """With a folder in model.pretrained made absolute, since Ray's workers run elsewhere."""
    if params.model.pretrained and (folder := find(params.model.pretrained)).exists():
        return params.replace({"model.pretrained": str(folder.resolve())})
    return params
