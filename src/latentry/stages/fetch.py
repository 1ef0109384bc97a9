"""fetch: get the images, and decode each of them once."""

from contextlib import ExitStack

from latentry import project
from latentry.console import progress, say
from latentry.data.catalogue import CATALOGUE
from latentry.data.fetched import path_source, printable, write_fetched
from latentry.data.location import locate, source_stamp
from latentry.data.named import named_source
from latentry.data.source import Source
from latentry.params.file import read_params


def open_source(name: str, stack: ExitStack) -> Source:
    if name in CATALOGUE:
        with progress("Downloading", unit="B") as bar:
            return named_source(name, project.DOWNLOADS, bar.update)
    with progress("Looking at files", unit=" files") as bar:
        return path_source(locate(name), stack, bar.update)


def run() -> None:
    data = read_params(project.PARAMS).data
    stamp = source_stamp(data.source)
    with ExitStack() as stack:
        source = open_source(data.source, stack)
        channels, height, width = shape = source.shape(data)
        with progress("Decoding", total=source.count, unit=" images") as bar:
            write_fetched(source, shape, project.FETCHED, bar.update)
    project.write_json(project.FETCHED_FROM, {project.digest(data.source): stamp})
    resized = source.sizes.total() - source.sizes[height, width]
    note = f" ({resized:,} resized and centre-cropped; data.size sets the size)" if resized else ""
    say(f"Fetched {source.count:,} images as {channels} x {height} x {width}{note}.")
    say("\n".join(map(printable, source.describe())))
    if channels == 3 and data.pixels != "levels":
        say(f"data.pixels is {data.pixels}, which makes each colour value 0 or 1. For photographs, set it to levels.")
