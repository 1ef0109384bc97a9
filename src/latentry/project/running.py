"""What surrounds every stage, whether DVC or the user runs it."""

from collections.abc import Callable

from latentry.project import paths, retraining
from latentry.project.graph import GRAPH, read_stages, template_stages
from latentry.project.ignores import add_missing_rules
from latentry.project.ownership import recording, require_own


def run_stage(command: str, work: Callable[[], None]) -> None:
    """DVC deletes a stage's outputs before it runs it, so `check`, which comes first, looks at every stage's."""
    stage = next(name for name, stage in template_stages().items() if stage["cmd"] == command)
    if not paths.PARAMS.exists():
        work()  # which says so
        return
    if declared := read_stages(GRAPH):
        add_missing_rules()
    if stage == "check":
        require_own(name for name in declared if name != "check")
        work()  # second, since it may link to outputs, which would have them hashed again
        if text := retraining.notice():
            print(text)
    else:
        require_own([stage])
        with recording(stage):
            work()
