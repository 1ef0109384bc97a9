"""What the terminal shows: results on stdout, progress on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def say(text: str) -> None:
    """Print a result, above any progress bar."""
    tqdm.write(text)
    sys.stdout.flush()


def say_device(name: str) -> None:
    tqdm.write(f"Device: {name}.", sys.stderr)


def progress(
    label: str, items: Iterable[Any] | None = None, total: int | None = None, unit: str = "it", at_once: bool = False
) -> tqdm:
    """Return a bar that appears once work has lasted a second. In a log file it is redrawn rarely.

    `at_once` is for Python callers, whose notebook is no terminal and no log either.
    """
    interval = 0.2 if sys.stderr.isatty() else 1 if at_once else 15
    return tqdm(
        items,
        label,
        total,
        leave=False,
        unit=unit,
        unit_scale=unit == "B",
        delay=0 if at_once else max(1, interval),
        mininterval=interval,
    )
