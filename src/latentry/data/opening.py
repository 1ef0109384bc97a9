"""Open a source by its name and decode it, saying what is done to its images."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from latentry.config.components import SelectedComponent, built_ins
from latentry.config.schema import Data, Shape
from latentry.console import progress, say
from latentry.data.catalogue import CATALOGUE
from latentry.data.crops import Crops, crops_each
from latentry.data.fetched import Fetched, printable, read_items, write_fetched
from latentry.data.images import OWN_SIZE
from latentry.data.location import is_path, locate
from latentry.data.records import image_source
from latentry.data.reuse import Reuse
from latentry.data.source import Decoded, Peak, Source
from latentry.data.sources.base import PathReader, SourceReader
from latentry.data.sources.named import Named
from latentry.errors import UserError


def select_reader(name: str, options: Mapping[str, Any] = {}) -> SourceReader:
    """Build the source that `name` stands for: a data set, a user's module:Class, or a path. `options` are `data`'s."""
    if name in CATALOGUE:
        return Named(name)
    if not is_path(name):
        return SelectedComponent.of("source", name, options).build()
    path = locate(name)
    if not (kind := _kind_of(path)):
        suffixes = ", ".join(ending for cls in _path_readers().values() for ending in cls.suffixes)
        raise UserError(f"The source must be a folder, or a file that ends in one of {suffixes}, not {path.name}.")
    return SelectedComponent.of("source", kind, options).build(path=path)


def _path_readers() -> dict[str, type[PathReader]]:
    return {kind: cls for kind, cls in built_ins("source").items() if issubclass(cls, PathReader)}


def _kind_of(path: Path) -> str | None:
    return next((kind for kind, cls in _path_readers().items() if cls.reads(path)), "folder" if path.is_dir() else None)


def open_source(name: str, stack: ExitStack, options: Mapping[str, Any] = {}) -> Source:
    return survey(select_reader(name, options), stack)


def survey(reader: SourceReader, stack: ExitStack) -> Source:
    with progress("Looking at files", unit=" files") as bar:
        return reader.as_source(stack, bar.update)


def open_images(name: str, stack: ExitStack) -> Source:
    """Open a source, or one image file."""
    return image_source(name) if _is_image_file(name) else open_source(name, stack)


def _is_image_file(name: str) -> bool:
    return Path(name).is_file() and not _kind_of(Path(name))


def readable_images(names: list[str], shape: Shape, bit_depth: int | None, stack: ExitStack) -> Iterator[Decoded]:
    """Decode the readable images of some files or sources, for a trained model whose shape and bit depth these are."""
    sources, found = [open_images(name, stack) for name in names], False
    say_preprocessing(sources, shape, bit_depth)
    bit_depth = bit_depth or Peak.over(source.peak for source in sources).bit_depth
    for name, source in zip(names, sources, strict=True):
        for one in read_items(source, shape, bit_depth):
            if one.status == "ok":
                found = True
                yield one
            elif _is_image_file(name):
                raise UserError(f"Cannot read {printable(name)}: {one.status}. Give another image.")
            elif one.item.path not in source.masks:
                say(f"Left out {printable(one.item.path)}: {one.status}")
    if not found:
        raise UserError("None of those files could be read as an image.")


def fetch(source: Source, data: Data, folder: Path, quiet: bool = False, reuse: Reuse | None = None) -> None:
    """Decode `source` into `folder` for training. With `quiet`, only what changes its images is said."""
    if (peak := source.peak).is_stray and not data.bit_depth:
        raise UserError(
            f"The range of the 16-bit images is ambiguous: {printable(peak.path)} reaches {peak.value:,}, but at "
            f"16 bits {peak.dark_images:,} of {peak.images:,} images would be nearly black. Set data.bit_depth "
            "to the camera's depth, such as 12, which clips brighter values, or to 16."
        )
    channels, height, width = shape = source.shape(data)
    with progress("Decoding", total=source.count, unit=" images") as bar:
        write_fetched(source, shape, folder, bar.update, data.bit_depth, crops_each(data, source.count, shape), reuse)
    resized = source.sizes.total() - source.sizes[height, width]
    note = f" ({resized:,} resized and centre-cropped; data.size sets the size)" if resized else ""
    if resized or not quiet:
        say(f"Fetched {source.sizes.total():,} images as {channels} x {height} x {width}{note}.")
    if reuse and reuse.count:
        say(f"{reuse.count:,} of them are unchanged, and were not decoded again.")
    if crops := Crops.open(folder):
        say(f"Cut {len(crops.rows):,} crops of that size from the training images, at several scales (data.crops).")
    say_bit_depth(peak, data.bit_depth, "data.bit_depth")
    for line in source.remarks():
        say(printable(line))
    if source.origins or not quiet:
        say("\n".join(map(printable, source.describe())))
    if channels == 3 and data.pixels not in ("levels", "auto"):
        say(f"data.pixels is {data.pixels}, which makes each colour value 0 or 1. For photographs, set it to levels.")


def fetch_for_model(source: Source, shape: Shape, bit_depth: int | None, folder: Path) -> Fetched:
    """Decode all of `source` into `folder`, for a trained model whose shape and bit depth these are."""
    say_preprocessing([source := source.for_inference()], shape, bit_depth)
    with progress("Decoding", total=source.count, unit=" images") as bar:
        write_fetched(source, shape, folder, bar.update, bit_depth)
    if (fetched := Fetched.open(folder)).rows["status"].all():
        raise UserError("None of the files could be read as an image. Check the path.")
    return fetched


def say_bit_depth(peak: Peak, bit_depth: int | None, given_by: str) -> None:
    """Say how 16-bit images were read. `bit_depth` is None where the data decides."""
    if depth := peak.images and (bit_depth or peak.bit_depth):
        reason = f"as {given_by} says" if bit_depth else "chosen from the data"
        clipped = " Values above the range are clipped." if peak.value >= 1 << depth else ""
        say(
            f"Read {peak.images:,} 16-bit images as {depth}-bit (0 to {2**depth - 1:,}), {reason}. "
            f"The brightest value is {peak.value:,}, in {printable(peak.path)}.{clipped}"
        )


def say_preprocessing(sources: list[Source], shape: Shape, bit_depth: int | None) -> None:
    """Say what is done to images so that they fit a model, whose shape and bit depth these are."""
    channels, height, width = shape
    sizes = sum((source.sizes for source in sources), Counter())
    others = Counter({size: count for size, count in sizes.items() if size != (height, width)})
    if others and (height, width) != OWN_SIZE:
        cropped = sum(count for (high, wide), count in others.items() if high * width != wide * height)
        high, wide = others.most_common(1)[0][0]
        say(
            f"{others.total():,} of {sizes.total():,} images are resized to the model's {height} x {width} "
            f"({'most often from' if len(others) > 1 else 'from'} {high} x {wide})"
            + (f", and {cropped:,} of them are centre-cropped." if cropped else ", with nothing cropped.")
        )
    for source in sources:
        for line in source.remarks():
            say(printable(line))
    if channels == 1 and any(source.colour for source in sources):
        say("The model is grey, so colour images are converted to grey.")
    say_bit_depth(Peak.over(source.peak for source in sources), bit_depth, "the model")
