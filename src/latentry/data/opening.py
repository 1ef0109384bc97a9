"""Open a source by its name and decode it, saying what is done to its images."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from latentry.config.components import SelectedComponent, built_ins
from latentry.config.file import read_params
from latentry.config.imports import project_folder
from latentry.config.schema import Data
from latentry.console import say
from latentry.data.catalogue import CATALOGUE
from latentry.data.crops import Crops, crops_each
from latentry.data.decoding import read_items
from latentry.data.fetched import Fetched, printable, write_fetched
from latentry.data.location import is_path, is_url, locate, walk_files
from latentry.data.preprocessing import Preprocessing
from latentry.data.records import image_source
from latentry.data.remote import Remote
from latentry.data.reuse import Reuse
from latentry.data.selection import Selection
from latentry.data.source import Decoded, Peak, Source
from latentry.data.sources.base import PathReader, SourceReader
from latentry.data.sources.named import Named
from latentry.errors import UserError

FITTED = {"crop": "centre-cropped", "pad": "padded", "stretch": "stretched"}


def select_reader(name: str, options: Mapping[str, Any] = {}) -> SourceReader:
    """Build the source that `name` stands for: a data set, module:Class, a URL, a path or a glob.

    `options` are the params of the `data` section.
    """
    exclude = tuple(options.get("exclude", ()))
    if is_url(name):
        return Remote(name, exclude, options.get("columns") or {}, partial(_path_reader, options))
    if is_path(name):
        path, glob = locate(name)
        (selection := Selection(glob, exclude)).require_range(lambda file: (path / file).exists(), name)
        return _path_reader(options, path, selection)
    reader = Named(name) if name in CATALOGUE else SelectedComponent.of("source", name, options).build()
    reader.selection = Selection(exclude=exclude)
    return reader


def _path_reader(options: Mapping[str, Any], path: Path, selection: Selection) -> SourceReader:
    matches = list(islice(filter(selection.matches, walk_files(path, selection)), 2)) if selection.glob else []
    if len(matches) == 1 and _kind_of(path / matches[0], selection):  # such as the one zip that *.zip stands for
        path = path / matches[0]
    if not (kind := _kind_of(path, selection)):
        suffixes = ", ".join(ending for cls in _path_readers().values() for ending in cls.suffixes)
        raise UserError(f"The source must be a folder, or a file that ends in one of {suffixes}, not {path.name}.")
    reader = SelectedComponent.of("source", kind, options).build(path=path)
    reader.selection = selection
    return reader


def _path_readers() -> dict[str, type[PathReader]]:
    return {kind: cls for kind, cls in built_ins("source").items() if issubclass(cls, PathReader)}


def _kind_of(path: Path, selection: Selection) -> str | None:
    kinds = (kind for kind, cls in _path_readers().items() if cls.reads(path, selection))
    return next(kinds, "folder" if path.is_dir() else None)


def open_source(name: str, stack: ExitStack, options: Mapping[str, Any] = {}) -> Source:
    return survey(select_reader(name, options), stack)


def survey(reader: SourceReader, stack: ExitStack) -> Source:
    source = reader.as_source(stack)
    notes = [f"Warning: {pattern!r} in data.exclude matches no file." for pattern in reader.selection.unused]
    return replace(source, notes=(*source.notes, *notes))


def open_images(name: str, stack: ExitStack) -> Source:
    """Open a source, or one image file."""
    return image_source(name) if _is_image_file(name) else open_source(name, stack, _projects_options(name))


def _projects_options(name: str) -> dict[str, Any]:
    """Return the project's columns and exclusions if `name` is its source, to read it as `fetch` does."""
    with suppress(UserError):  # this is no project
        data = read_params((home := project_folder()) / "params.yaml").data.model_dump()
        if name == data["source"] or Path(name).resolve() == (home / data["source"]).resolve():
            return {key: data[key] for key in ("columns", "exclude") if data.get(key)}
    return {}


def _is_image_file(name: str) -> bool:
    return Path(name).is_file() and not _kind_of(Path(name), Selection())


def readable_images(names: list[str], preprocessing: Preprocessing, stack: ExitStack) -> Iterator[Decoded]:
    """Decode the readable images of some files or sources, for a trained model whose shape and bit depth these are."""
    sources, found = [open_images(name, stack) for name in names], False
    say_preprocessing(sources, preprocessing)
    bit_depth = preprocessing.bit_depth or Peak.over(source.peak for source in sources).bit_depth
    for name, source in zip(names, sources, strict=True):
        for one in read_items(source, replace(preprocessing, bit_depth=bit_depth)):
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
    preprocessing = Preprocessing.for_training(source, data)
    channels, height, width = shape = preprocessing.shape
    _say_channels([source], preprocessing, "data.channels asks for")
    write_fetched(source, preprocessing, folder, crops_each(data, source.count, shape), reuse, data.good)
    resized = source.sizes.total() - source.sizes[height, width]
    reshaped = _reshaped(source.sizes, height, width)
    how = f", {reshaped:,} of them {FITTED[data.resize]}" if reshaped else ""
    note = f" ({resized:,} resized{how}; data.size and data.resize set that)" if resized else ""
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
    if channels > 1 and data.pixels not in ("levels", "auto"):
        say(f"data.pixels is {data.pixels}, which makes each colour value 0 or 1. For photographs, set it to levels.")


def fetch_for_model(source: Source, preprocessing: Preprocessing, folder: Path) -> Fetched:
    """Decode all of `source` into `folder`, for a trained model whose shape and bit depth these are."""
    say_preprocessing([source], preprocessing)
    write_fetched(replace(source, ambiguity=""), preprocessing, folder)  # nothing is trained, so splits do not matter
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


def say_preprocessing(sources: list[Source], preprocessing: Preprocessing) -> None:
    """Say what is done to images so that they fit a model."""
    _, height, width = preprocessing.shape
    _say_channels(sources, preprocessing, "The model takes")
    sizes = sum((source.sizes for source in sources), Counter())
    others = Counter({size: count for size, count in sizes.items() if size != (height, width)})
    if others and not preprocessing.keeps_size:
        reshaped, how = _reshaped(others, height, width), FITTED[preprocessing.resize]
        high, wide = others.most_common(1)[0][0]
        say(
            f"{others.total():,} of {sizes.total():,} images are resized to the model's {height} x {width} "
            f"({'most often from' if len(others) > 1 else 'from'} {high} x {wide})"
            + (f", and {reshaped:,} of them are {how}." if reshaped else ", with nothing cropped.")
        )
    for source in sources:
        for line in source.remarks():
            say(printable(line))
    if preprocessing.shape[0] == 1 and any(3 in source.channels for source in sources):
        say("The model is grey, so colour images are converted to grey.")
    say_bit_depth(Peak.over(source.peak for source in sources), preprocessing.bit_depth, "the model")


def _reshaped(sizes: Counter[tuple[int, int]], height: int, width: int) -> int:
    """Count the images whose shape is not that of this size."""
    return sum(count for (high, wide), count in sizes.items() if high * width != wide * height)


def _say_channels(sources: list[Source], preprocessing: Preprocessing, setting: str) -> None:
    """Refuse images that all have too few channels, and say if any have channels that are not read."""
    wanted, counts = preprocessing.shape[0], sum((source.channels for source in sources), Counter())
    converted = (1, 3) if wanted in (1, 3) or preprocessing.alpha else ()
    if counts and all(found < wanted and found not in converted for found in counts):
        raise UserError(f"{setting} {wanted} channels, but the images have {max(counts)}. Give images of {wanted}.")
    for found, count in sorted(counts.items()):
        if found > wanted and found not in converted:
            say(f"{count:,} images have {found} channels, of which only the first {wanted} are read.")
