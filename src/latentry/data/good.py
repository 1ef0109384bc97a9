"""Tell the classes of good images from the kinds of defect."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from latentry.data.layout import words
from latentry.data.source import NO_CLASS
from latentry.errors import UserError

GOOD = re.compile(r"good|ok(ay)?|normal|nominal|pass(ed)?|functional|defect ?free|non? ?defect(s|ive)?")


def is_good(name: str, good: Collection[str]) -> bool:
    """Tell whether a class is among the `good`, or has a name such as good or ok. An image without a class is good."""
    return name in ("", NO_CLASS) or name in good or bool(GOOD.fullmatch(" ".join(words(name))))


def good_classes(setting: Sequence[str] | str, classes: Sequence[str], in_training: Collection[str]) -> list[str]:
    """Resolve `data.good`. With `auto`, they are the classes that are named as good, or else training's only one."""
    if setting != "auto":
        if unknown := [name for name in setting if name not in classes]:
            raise UserError(f"data.good names {unknown[0]}, which is none of the classes: {', '.join(classes[:20])}.")
        return list(setting)
    if named := [name for name in in_training if is_good(name, ()) and name != NO_CLASS]:
        return named
    if len(trained := [name for name in in_training if name != NO_CLASS]) > 1:
        raise UserError(
            f"The training images have several classes, and none is named good or ok: {', '.join(trained[:20])}. "
            f"Set data.good to those without defects, such as [{trained[0]}]."
        )
    return trained


def defective(labels: np.ndarray, classes: Sequence[str], good: Collection[str]) -> np.ndarray:
    """Mark the images whose label is a kind of defect."""
    return np.array([*(not is_good(name, good) for name in classes), False])[labels]
