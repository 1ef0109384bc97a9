"""The linear probe's entries in metrics.json."""

from typing import Any

import numpy as np

from latentry.evaluation.splits import means_and_errors
from latentry.metrics.probe_accuracy import KEYS


def accuracy_metrics(correct: tuple[np.ndarray, np.ndarray]) -> dict[str, Any]:
    return means_and_errors(dict(zip(KEYS, correct, strict=True))) | {"probe_images": len(correct[0])}
