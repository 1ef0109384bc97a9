"""Read a torch `Dataset` or a Hugging Face one, without importing either library."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from PIL import Image

from latentry.data.layout import split_of
from latentry.data.records import Record, source_of_records
from latentry.data.source import Source
from latentry.data.sources.array import channel_axis
from latentry.data.sources.base import SourceReader
from latentry.data.tables import Columns, find_columns
from latentry.errors import UserError

NAME = "The data set"


def is_dataset(images: object) -> bool:
    """Say whether this is a data set, or a mapping of splits to data sets such as a `DatasetDict`."""
    if isinstance(images, Mapping):
        return bool(images) and all(map(is_dataset, images.values()))
    return any(cls.__name__ in ("Dataset", "IterableDataset") for cls in type(images).__mro__)


class DatasetReader(SourceReader):
    def __init__(self, dataset: Any, columns: Columns) -> None:
        self.splits, self.columns = dataset if isinstance(dataset, Mapping) else {"": dataset}, columns

    def as_source(self, stack: ExitStack) -> Source:
        return source_of_records(self, NAME)

    def __iter__(self) -> Iterator[Record]:
        for name, dataset in self.splits.items():
            for number, record in enumerate(self._records(dataset)):
                yield {"split": split_of(str(name))} | record | {"shard": str(name), "path": str(number)}

    def _records(self, dataset: Any) -> Iterator[dict[str, Any]]:
        classes = getattr(dataset, "classes", None)  # as torchvision's data sets name them
        columns: dict[str, str] = {}
        if isinstance(features := getattr(dataset, "features", None), dict) and hasattr(dataset, "cast_column"):
            columns = find_columns(features, self.columns, NAME)
            classes = getattr(features.get(columns.get("label")), "names", None)
            transformed = getattr(dataset, "format", {}).get("type") == "custom"
            if hasattr(image := features[columns["image"]], "decode") and not transformed:
                dataset = dataset.cast_column(columns["image"], type(image)(decode=False))
        indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
        for example in map(dataset.__getitem__, range(len(dataset))) if indexed else dataset:
            if isinstance(example, Mapping):
                columns = columns or find_columns(example, self.columns, NAME)
                values = {role: example.get(column) for role, column in columns.items()}
            else:  # an image, or a tuple that starts with one and may go on with its label
                parts = example if isinstance(example, tuple | list) else [example]
                values = dict(zip(("image", "label"), parts, strict=False))
            image = _image(values.pop("image"))
            record = {role: _scalar(value) for role, value in values.items()}
            if classes and isinstance(label := record.get("label"), int):
                record["label"] = classes[label] if 0 <= label < len(classes) else None
            yield record | {"image": image}


def _scalar(value: Any) -> Any:
    """Return a number or a text as it is, and None for a target that is neither, such as a mask or boxes."""
    if hasattr(value, "item") and np.prod(value.shape) == 1:
        value = value.item()
    if isinstance(value, list) and value and isinstance(value[0], str):  # several captions
        return value
    return value if isinstance(value, int | str) else int(value) if isinstance(value, float) and not value % 1 else None


def _image(value: Any) -> Any:
    """Convert an example's image to what a record holds."""
    if isinstance(value, Mapping):  # a file that Hugging Face has not decoded
        return value.get("bytes") or value.get("path") or b""
    if value is None or isinstance(value, Image.Image | bytes | str):
        return value or b""
    if hasattr(value, "is_floating_point"):
        value = (value.float() if value.is_floating_point() else value).numpy(force=True)
    if (pixels := np.asarray(value)).dtype.kind not in "buif" or pixels.ndim not in (2, 3):
        raise UserError(f"{NAME} has {pixels.dtype} {pixels.shape} for an image. Give (H, W), (C, H, W) or (H, W, C).")
    top = 1 if pixels.dtype.kind in "bf" else 255
    if not -1e-3 <= pixels.min() <= pixels.max() <= top + 1e-3:
        raise UserError(
            f"{NAME} has an image that runs from {pixels.min():g} to {pixels.max():g}. Give whole numbers from 0 to "
            "255, or floats from 0 to 1: leave out any Normalize."
        )
    pixels = np.rint(pixels * np.float32(255 / top)).astype(np.uint8)
    return np.moveaxis(pixels, channel_axis(pixels.shape, NAME), 2) if pixels.ndim == 3 else pixels
