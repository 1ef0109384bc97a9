"""The `prepare` stage writes the splits that the manifest describes."""

from latentry.config.file import read_params
from latentry.console import progress, say
from latentry.data.fetched import Fetched
from latentry.data.manifest import read_splits
from latentry.data.prepared import Prepared, resolve_pixels, write_prepared
from latentry.project import paths


def run() -> None:
    paths.need(paths.FETCHED / "about.json", "fetch")
    fetched = Fetched.open(paths.FETCHED)
    members = read_splits(paths.need(paths.MANIFEST, "validate"))
    with progress("Writing splits", total=sum(map(len, members.values())), unit=" images") as bar:
        write_prepared(paths.PREPARED, fetched, members, bar.update)
    say("Prepared " + ", ".join(f"{len(rows):,} {split}" for split, rows in members.items()) + " images.")
    if (params := read_params(paths.PARAMS)).data.pixels == "auto":
        pixels = resolve_pixels(params, Prepared.open(paths.PREPARED)).pixels
        say(f"data.pixels is auto, which for these images is {pixels}.")
