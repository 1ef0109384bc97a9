"""fetch: get the images, and decode each of them once."""

from contextlib import ExitStack

from latentry import fileio
from latentry.config.file import read_params
from latentry.data.location import source_fingerprint
from latentry.data.opening import fetch, open_source
from latentry.project import paths
from latentry.project.fetched_earlier import fetch_settings, restore


def run() -> None:
    if restore(params := read_params(paths.PARAMS)):
        return
    data, fingerprint = params.data, source_fingerprint(params.data.source)
    with ExitStack() as stack:
        fetch(open_source(data.source, stack), data, paths.FETCHED)
    fileio.write_json(paths.FETCHED_FROM, {fileio.digest(data.source): fingerprint, "params": fetch_settings(params)})
