"""Score a source as it is read, so that memory does not grow with its size."""

import heapq
import math
from array import array
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from latentry.anomaly.scorer import LEVEL, MOST, Scorer
from latentry.anomaly.statistics import digests_of, statistics
from latentry.console import progress, say
from latentry.data.fetched import printable, read_items
from latentry.data.opening import say_preprocessing
from latentry.data.seen import Seen, seen_in_training
from latentry.data.source import Source
from latentry.data.split import Split
from latentry.errors import UserError
from latentry.models.vae import VAE

KEPT = 24


class Row(NamedTuple):
    """One file's scores. The numbers are NaN for a file that was not scored."""

    path: str
    neg_elbo: float
    anomaly: float
    p_value: float
    status: str


class Scoring:
    """A scoring yields its rows once, in the source's order. It then knows their counts, and the strangest."""

    def __init__(self, vae: VAE, source: Source, reference: Source | None) -> None:
        self.vae, self.source = vae, source
        self.bit_depth = _bit_depth(vae, source, reference)
        rows = vae.reference if reference is None else self._measure(reference)
        if rows is None:
            raise UserError(
                "This model carries no reference to compare images with. Give normal images that it was not trained "
                "on, with --reference (in Python, reference=), such as its project's data/prepared/validation.npy."
            )
        self.scorer = Scorer(rows)
        self.scored = self.flagged = self.seen = 0
        self._strangest: list[tuple[float, int, Row, np.ndarray]] = []  # a heap

    def __iter__(self) -> Iterator[Row]:
        digests, contents = array("q"), array("q")
        for paths, statuses, batch in self._batches(self.source, "Scoring"):
            images = batch["images"]
            digests.extend(batch["digests"])
            contents.extend(batch["contents"])
            scores: Iterator[tuple[np.ndarray, list[float]]] = iter(())
            if len(images):
                rows = statistics(self.vae, images)
                scores = zip(images, np.stack(self.scorer(rows), 1).tolist(), strict=True)
            for path, status in zip(paths, statuses, strict=True):
                image, (neg_elbo, anomaly, p_value) = next(scores) if status == "ok" else (None, [math.nan] * 3)
                row = Row(path, neg_elbo, anomaly, p_value, status)
                if image is not None:
                    self.scored, self.flagged = self.scored + 1, self.flagged + (p_value < LEVEL)
                    push = heapq.heappush if len(self._strangest) < KEPT else heapq.heappushpop
                    push(self._strangest, (anomaly, -self.scored, row, image.copy()))
                yield row
        if not self.scored:
            raise UserError("None of the files could be read as an image. Check the path.")
        self.seen = int(self._seen(batch | {"digests": np.array(digests), "contents": np.array(contents)}).mask.sum())

    def strangest(self) -> tuple[list[Row], np.ndarray]:
        """Return the rows and images with the highest anomaly scores, the strangest first."""
        _, _, rows, images = zip(*sorted(self._strangest, reverse=True), strict=True)
        return list(rows), np.stack(images)

    def summary(self) -> str:
        return (
            f"{self.flagged:,} of {self.scored:,} images ({self.flagged / self.scored:.1%}) have p_value < {LEVEL}. "
            f"There are {self.scorer.count:,} reference images, so p_value stops at {1 / (self.scorer.count + 1):.2g}."
        )

    def notes(self) -> list[str]:
        notes = [caveat] if (caveat := self.scorer.caveat()) else []
        if unreadable := self.source.count - self.scored - len(self.source.masks):
            notes.append(f"{unreadable:,} of the files could not be read: see their status.")
        if self.seen:
            notes.append(f"The model was trained on {self.seen:,} of these. p_value is calibrated for new images.")
        return notes

    def _measure(self, reference: Source) -> np.ndarray:
        """Compute the reference images' statistics, skipping any that the model was trained on."""
        if (step := math.ceil(reference.count / MOST)) > 1:
            items = islice(reference.items, 0, None, step)
            reference = replace(reference, items=items, count=math.ceil(reference.count / step))
        found, seen, complete = [], 0, True
        for paths, statuses, batch in self._batches(reference, "Reference"):
            for path, status in zip(paths, statuses, strict=True):
                if status != "ok":
                    say(f"Left out of the reference: {path}: {status}")
            mask, complete = self._seen(batch)
            seen += int(mask.sum())
            if not mask.all():
                found.append(statistics(self.vae, batch["images"][~mask]))
        if not found:
            cause = "The model was trained on every reference image" if seen else "No reference image could be read"
            raise UserError(f"{cause}. Give normal images that it has not seen.")
        if not complete:
            say("This model does not record all its training images. If the reference has any, p_value is too small.")
        if seen:
            say(f"The model was trained on {seen:,} of the reference images, so those are left out.")
        return np.concatenate(found)

    def _batches(self, source: Source, label: str) -> Iterator[tuple[list[str], list[str], dict[str, np.ndarray]]]:
        """Yield the files' paths and statuses, and the columns of those that could be read."""
        say_preprocessing([source], self.vae.shape, self.bit_depth)
        items = read_items(source, self.vae.shape, self.bit_depth)
        with progress(label, total=source.count, unit=" images") as bar:
            while some := list(islice(items, self.vae.batch_size)):
                statuses = [one.status for one in some]
                readable = np.array(statuses) == "ok"
                images = np.stack([one.pixels for one in some])[readable]
                contents = np.array([one.content for one in some], np.int64)[readable]
                batch = {"images": images, "digests": np.array(digests_of(images), np.int64), "contents": contents}
                yield [printable(one.item.path) for one in some], statuses, batch
                bar.update(len(some))

    def _seen(self, images: Split) -> Seen:
        return seen_in_training(images, self.vae.trained_on, self.vae.about)


def _bit_depth(vae: VAE, source: Source, reference: Source | None) -> int:
    """Choose the depth of 16-bit images. The source's own would let one file's brightness change the others' scores."""
    if known := vae.about.get("bit_depth") or (reference and reference.peak.bit_depth):
        return int(known)
    if source.peak.images == source.sizes.total() and (source.peak.bit_depth or 16) < 16:
        raise UserError(
            f"These 16-bit images reach only {source.peak.value:,}, and the model records no bit depth, so their "
            "range is ambiguous. Save them as 8-bit images, or give normal 16-bit images as reference."
        )
    return 16
