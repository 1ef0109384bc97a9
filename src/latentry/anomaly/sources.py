"""Score a source as it is read, so that memory does not grow with its images."""

import heapq
import math
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from latentry.anomaly.detection import Kind, by_kind
from latentry.anomaly.maps import coverage, over_image
from latentry.anomaly.scorer import LEVEL, MOST, Scorer
from latentry.anomaly.statistics import explain, statistics
from latentry.console import progress, say
from latentry.data.decoding import read_items
from latentry.data.fetched import printable
from latentry.data.good import defective, is_good
from latentry.data.opening import say_preprocessing
from latentry.data.preprocessing import Preprocessing
from latentry.data.seen import Seen, seen_in_training
from latentry.data.source import NO_CLASS, Decoded, Item, Source
from latentry.data.split import Split
from latentry.data.statuses import Unreadable
from latentry.errors import UserError
from latentry.fileio import pixel_digest
from latentry.metrics.ranking import PixelAuroc
from latentry.models.vae import VAE

FEWEST_KEPT, MOST_KEPT = 12, 300  # of the strangest images, for a page
WHOLE = 0.99  # of an image. Less is worth a note


class Row(NamedTuple):
    """One file's scores. The numbers are NaN for a file that was not scored."""

    path: str
    neg_elbo: float
    anomaly: float
    p_value: float
    status: str
    coverage: float  # the share of the image that the model saw


class Scored(NamedTuple):
    row: Row
    item: Item
    size: tuple[int, int]  # the image's own
    values: np.ndarray | None  # its map at the model's size, if it could be read


class Scoring:
    """A scoring yields each file once, in the source's order. It then knows what was flagged, and how rightly."""

    def __init__(self, vae: VAE, source: Source, reference: Source | None, false_alarms: float = LEVEL) -> None:
        if not 0 < false_alarms < 1:
            raise UserError(f"The rate of false alarms is a share between 0 and 1, such as 0.05, not {false_alarms:g}.")
        self.vae, self.source, self.level = vae, source, false_alarms
        self.preprocessing = _preprocessing(vae, source, reference)
        self.good = set(vae.about.get("good_classes", vae.classes))
        rows = vae.reference if reference is None else self._measure(reference)
        if rows is None:
            raise UserError(
                "This model carries no reference to compare images with. Give normal images that it was not trained "
                "on, with --reference (in Python, reference=), such as its project's data/prepared/validation.npy."
            )
        self.scorer, self.pixels = Scorer(rows), PixelAuroc()
        self.scored = self.seen = self.cropped = 0
        self.flagged: list[Row] = []
        self.kinds: list[Kind] = []
        self._strangest: list[tuple[float, int, Scored]] = []  # a heap

    def files(self) -> Iterator[Scored]:
        codes = {name: code for code, name in enumerate(self.source.classes) if name != NO_CLASS}
        digests, contents, labels, scores = array("q"), array("q"), array("q"), array("d")
        for decoded, batch in self._batches(self.source, "Scoring"):
            digests.extend(batch["digests"])
            contents.extend(batch["contents"])
            results: Iterator[tuple[np.ndarray, list[float]]] = iter(())
            if len(batch["images"]):
                _, maps, rows = explain(self.vae, batch["images"], batch["digests"].tolist())
                results = zip(maps.numpy(force=True), np.stack(self.scorer(rows), 1).tolist(), strict=True)
                if self.source.masks:
                    self._count_pixels([one for one in decoded if one.status == "ok"], maps.numpy(force=True), batch)
            for one in decoded:
                values, numbers = next(results) if one.status == "ok" else (None, [math.nan] * 3)
                seen = math.nan if values is None else coverage(self.preprocessing, one.size)
                row = Row(printable(one.item.path), numbers[0], numbers[1], numbers[2], one.status, seen)
                if values is not None:
                    labels.append(codes.get(one.item.label, -1))
                    scores.extend(numbers[1:])
                    self._count(row, one, values)
                yield Scored(row, one.item, one.size, values)
        if not self.scored:
            raise UserError("None of the files could be read as an image. Check the path.")
        trained_on = self._seen(batch | {"digests": np.array(digests), "contents": np.array(contents)}).mask
        self.seen, judged = int(trained_on.sum()), ~trained_on & (np.array(labels) >= 0)
        (anomaly, p_value), own = np.reshape(scores, (-1, 2))[judged].T, np.array(labels)[judged]
        classes = list(map(printable, self.source.classes))
        self.kinds = by_kind(anomaly, p_value < self.level, own, defective(own, classes, self.good), classes)

    def map_of(self, one: Scored) -> np.ndarray | None:
        """Return a file's map at the image's own size, if it was scored."""
        return None if one.values is None else over_image(one.values, self.preprocessing, one.size)

    def strangest(self) -> list[Scored]:
        """Return the flagged images, or as many as a page can hold, the strangest first. There are always a few."""
        return [one for _, _, one in sorted(self._strangest, reverse=True)]

    def summary(self) -> str:
        if not (by_chance := self.scored * self.scorer.false_alarms(self.level)):
            return f"Scored {self.scored:,} images, but the reference is too small to flag any. Go by their ranking."
        return (
            f"{len(self.flagged):,} of {self.scored:,} images are flagged (p_value < {self.level:g}). "
            f"If all were normal, about {by_chance:,.{0 if by_chance >= 1 else 2}f} would be by chance."
        )

    def results(self) -> list[str]:
        """Return lines on how well the scores match the source's classes and masks, if it has any."""
        if not self.kinds:
            return []
        over_pixels = "" if (area := self.pixels.value) is None else f", and {area:.3f} over pixels"
        shares = ", ".join(f"{kind.name} {kind.flagged:.0%} of {kind.images:,}" for kind in self.kinds)
        return [f"AUROC {self.kinds[1].auroc:.3f} over images{over_pixels}.", f"Flagged: {shares}."]

    def notes(self) -> list[str]:
        notes = [caveat] if (caveat := self.scorer.caveat(self.level)) else []
        if self.cropped:
            notes.append(
                f"The model saw only the centre of {self.cropped:,} images: their coverage is below 1. To "
                "score them whole, give normal images of the same shapes as reference, or train with data.resize "
                "stretch."
            )
        if unreadable := self.source.count - self.scored - len(self.source.masks):
            notes.append(f"{unreadable:,} of the files could not be read: see their status.")
        if self.seen:
            left_out = ", so the AUROC leaves those out" if self.kinds else ""
            notes.append(f"The model was trained on {self.seen:,} of these. p_value is for new images{left_out}.")
        return notes

    def _count(self, row: Row, one: Decoded, values: np.ndarray) -> None:
        self.scored, self.cropped = self.scored + 1, self.cropped + (row.coverage < WHOLE)
        if row.p_value < self.level:
            self.flagged.append(row)
        full = len(self._strangest) >= min(max(len(self.flagged), FEWEST_KEPT), MOST_KEPT)
        if not full or row.anomaly > self._strangest[0][0]:
            entry = (row.anomaly, -self.scored, Scored(row, one.item, one.size, values.copy()))
            (heapq.heappushpop if full else heapq.heappush)(self._strangest, entry)

    def _count_pixels(self, decoded: list[Decoded], maps: np.ndarray, batch: Split) -> None:
        """Count the pixels of new images that are good, or that have a mask."""
        for one, values, trained_on in zip(decoded, maps, self._seen(batch).mask, strict=True):
            if not trained_on and (one.item.mask or is_good(printable(one.item.label), self.good)):
                with suppress(Unreadable):
                    mask = one.item.mask()[..., 0] > 0 if one.item.mask else np.zeros(one.size, bool)
                    self.pixels.add(over_image(values, self.preprocessing, mask.shape), mask)

    def _measure(self, reference: Source) -> np.ndarray:
        """Compute the reference images' statistics, skipping any that the model was trained on."""
        if (step := math.ceil(reference.count / MOST)) > 1:
            items = islice(reference.items, 0, None, step)
            reference = replace(reference, items=items, count=math.ceil(reference.count / step))
        found, seen, complete = [], 0, True
        for decoded, batch in self._batches(reference, "Reference"):
            for one in decoded:
                if one.status != "ok":
                    say(f"Left out of the reference: {printable(one.item.path)}: {one.status}")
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

    def _batches(self, source: Source, label: str) -> Iterator[tuple[list[Decoded], dict[str, np.ndarray]]]:
        """Yield some files other than masks, and the columns of those that could be read."""
        say_preprocessing([source], self.preprocessing)
        items = (one for one in read_items(source, self.preprocessing) if one.item.path not in source.masks)
        with progress(label, total=source.count - len(source.masks), unit=" images") as bar:
            while some := list(islice(items, self.vae.batch_size)):
                readable = np.array([one.status == "ok" for one in some])
                images = np.stack([one.pixels for one in some])[readable]
                contents = np.array([one.content for one in some], np.int64)[readable]
                digests = np.fromiter(map(pixel_digest, images), np.int64)
                yield some, {"images": images, "digests": digests, "contents": contents}
                bar.update(len(some))

    def _seen(self, images: Split) -> Seen:
        return seen_in_training(images, self.vae.trained_on, self.vae.about)


def _preprocessing(vae: VAE, source: Source, reference: Source | None) -> Preprocessing:
    """Read images as the model does. Where it would crop a given reference, stretch all images, and so see them whole.

    The model's own reference is of crops, which whole images would all differ from.
    """
    found = replace(Preprocessing.of(vae.shape, vae.about), bit_depth=_bit_depth(vae, source, reference))
    if reference and any(coverage(found, size) < WHOLE for size in reference.sizes):
        return replace(found, resize="stretch")
    return found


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
