"""prepare: write the splits that the manifest describes."""

from latentry import project
from latentry.console import progress, say
from latentry.data.fetched import Fetched
from latentry.data.manifest import read_splits
from latentry.data.prepared import write_prepared


def run() -> None:
    fetched = Fetched.open(project.FETCHED)
    members = read_splits(project.need(project.MANIFEST, "validate"))
    with progress("Writing splits", total=sum(map(len, members.values())), unit=" images") as bar:
        write_prepared(
            project.PREPARED, fetched.images, fetched.rows, members, fetched.classes, bar.update, fetched.bit_depth
        )
    say("Prepared " + ", ".join(f"{len(rows):,} {split}" for split, rows in members.items()) + " images.")
