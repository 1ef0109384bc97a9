"""The `fetch` stage gets the images, and decodes each of them once."""

from contextlib import ExitStack

from latentry.config.file import read_params
from latentry.data.opening import fetch, survey
from latentry.data.reuse import Reuse
from latentry.data.sources.folder import Folder
from latentry.project import fetched_earlier, paths
from latentry.project.upgrade import with_earlier_size


def run() -> None:
    if fetched_earlier.restore(params := read_params(paths.PARAMS)):
        return
    reader, files = fetched_earlier.read_source(params)
    data, reuse = with_earlier_size(params.data), None
    if isinstance(reader, Folder):
        reuse = Reuse(reader.path, files, fetched_earlier.store(), paths.CHECKPOINTS / "decoded")
        reader.facts = reuse.facts
    with ExitStack() as stack:
        source = survey(reader, stack)
        fetch(fetched_earlier.keep_drawn_splits(source, params), data, paths.FETCHED, reuse=reuse)
    fetched_earlier.write_note(params, files, source)
    if reuse:
        reuse.save()
    fetched_earlier.set_aside(needed=False)
