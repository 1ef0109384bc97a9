"""fetch: get the images, and decode each of them once."""

from contextlib import ExitStack

from latentry import fileio
from latentry.config.file import read_params
from latentry.data.catalogue import CATALOGUE
from latentry.data.location import file_digests, fingerprint_of, locate_for_pipeline
from latentry.data.opening import fetch, open_source
from latentry.data.reuse import Reuse
from latentry.project import paths
from latentry.project.fetched_earlier import SET_ASIDE, fetch_settings, restore, set_aside
from latentry.project.fingerprints import code_fingerprint


def run() -> None:
    if restore(params := read_params(paths.PARAMS)):
        return
    data, fingerprint, reuse = params.data, params.data.source, None
    if data.source not in CATALOGUE:
        fingerprint = fingerprint_of(files := file_digests(path := locate_for_pipeline(data.source)))
        if path.is_dir():
            store = paths.FETCHED if paths.FETCHED_FROM.exists() else SET_ASIDE
            reuse = Reuse(path, files, store, paths.CHECKPOINTS / "decoded", code_fingerprint("fetch", params))
    with ExitStack() as stack:
        fetch(open_source(data.source, stack, reuse), data, paths.FETCHED, reuse=reuse)
    fileio.write_json(paths.FETCHED_FROM, {fileio.digest(data.source): fingerprint, "params": fetch_settings(params)})
    if reuse:
        reuse.save()
    set_aside(needed=False)
