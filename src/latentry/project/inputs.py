"""What the stages after `prepare` start from."""

from functools import partial
from pathlib import Path

from latentry.config.file import read_params
from latentry.config.schema import Params
from latentry.console import progress
from latentry.data.location import find
from latentry.data.prepared import Prepared, resolve_pixels
from latentry.data.split import Split
from latentry.project import paths
from latentry.project.parent import as_trained, parent_folder


def read_inputs(folder: Path = Path()) -> tuple[Params, Prepared]:
    """The params, with `data.pixels: auto` settled and any parent's `model` section, and the prepared images."""
    params, data = as_trained(read_params(folder / paths.PARAMS), folder), Prepared.open(folder / paths.PREPARED)
    return resolve_pixels(params, data), data


def training_split(params: Params, data: Prepared, cache: Path | None = paths.CHECKPOINTS / "precomputed") -> Split:
    """Return the training split with the columns that its loss terms precompute, showing progress."""
    from latentry.training.precompute import with_precomputed

    return with_precomputed(params, data.split("train"), cache, partial(progress, "Precomputing", unit=" batches"))


def with_pretrained_path(params: Params) -> Params:
    """With model.pretrained made absolute, and train.init_from as the copy's: Ray's workers run elsewhere."""
    if params.train.init_from:
        return params.replace({"train.init_from": str(parent_folder(params))})
    if params.model.pretrained and (folder := find(params.model.pretrained)).exists():
        return params.replace({"model.pretrained": str(folder.resolve())})
    return params
