"""The area under the ROC curve: the chance that a defect scores higher than what is good. A tie counts as half."""

import numpy as np

HALF_FLOATS = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def auroc_values(scores: np.ndarray, defective: np.ndarray) -> np.ndarray:
    """Return a value for each image, whose mean is the AUROC, and whose standard error is DeLong's (1988)."""
    good, bad = scores[~defective], scores[defective]
    values = np.empty(len(scores))
    values[defective], values[~defective] = _share_below(bad, good), 1 - _share_below(good, bad)
    area = values[defective].mean()
    return area + (values - area) * len(scores) / np.where(defective, len(bad), len(good))


def _share_below(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    ranked = np.sort(others)
    return (np.searchsorted(ranked, scores) + np.searchsorted(ranked, scores, "right")) / (2 * len(ranked))


class PixelAuroc:
    """The AUROC over the pixels of any number of maps. They are counted at half precision, so memory does not grow."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, len(HALF_FLOATS)), np.int64)

    def add(self, maps: np.ndarray, masks: np.ndarray) -> None:
        """Count maps against boolean masks of the same shape. NaN, which was not seen, scores lowest."""
        top = float(np.finfo(np.float16).max)
        codes = np.fmin(np.fmax(maps, -top), top).astype(np.float16).view(np.uint16)
        for counts, own in zip(self.counts, (codes[~masks], codes[masks]), strict=True):
            counts += np.bincount(own, minlength=len(counts))

    @property
    def value(self) -> float | None:
        """Return the AUROC, if there were pixels of both kinds."""
        if not self.counts.any(1).all():
            return None
        good, bad = self.counts[:, np.argsort(HALF_FLOATS)] / self.counts.sum(1, keepdims=True)
        return float(bad @ (good.cumsum() - good / 2))
