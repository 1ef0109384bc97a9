"""Environment variables that last for a block, so that a library call leaves its caller's as they were."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set these within the block. Other variables keep whatever the block does to them."""
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        _restore(before, values)


@contextmanager
def preserved() -> Iterator[None]:
    """Undo every change that the block makes: torch and scikit-learn set variables of their own when imported."""
    with _ONE_AT_A_TIME:  # or a second thread would save the first one's changes, and put them back
        before = dict(os.environ)
        try:
            yield
        finally:
            _restore(before, {*before, *os.environ})


def _restore(before: Mapping[str, str], names: Iterable[str]) -> None:
    for name in names:
        if name in before:
            os.environ[name] = before[name]
        else:
            os.environ.pop(name, None)
