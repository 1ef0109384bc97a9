"""Decode a source's items in order, on all cores."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from joblib.externals import loky

from latentry.data.preprocessing import Preprocessing
from latentry.data.reuse import Reuse
from latentry.data.samples import Samples
from latentry.data.source import Decoded, Item, Source, draw_split
from latentry.data.statuses import Unreadable
from latentry.fileio import pixel_digest

CHUNK_PIXELS, CHUNK_IMAGES = 1 << 19, 256  # the most that a worker is given at once
PIXELS_AT_ONCE = 1 << 29  # over all workers
# Small images spend their time in Python, where threads only take turns. Many of them are worth starting processes for.
TINY_PIXELS, SMALL_PIXELS, IMAGES_PER_PROCESS = 64 * 64, 128 * 128, 10_000
IDLE_SECONDS = 60  # after which a process ends, as when its parent was killed

Kept = TypeVar("Kept")


def read_items(source: Source, preprocessing: Preprocessing) -> Iterator[Decoded]:
    """Decode each item in order. Without a bit depth, 16-bit images are read at the depth that the source fills."""
    preprocessing = replace(preprocessing, bit_depth=preprocessing.bit_depth or source.peak.bit_depth)
    return _decode_all(source, _Decoder(preprocessing, source.given_splits), None, 0)


def read_for_store(
    source: Source, preprocessing: Preprocessing, crops: int, masked: tuple[str, ...], reuse: Reuse | None
) -> Iterator[Decoded]:
    """Decode each item in order, with up to `crops` crops of a training image, and its mask in the splits `masked`."""
    new = source.count - (len(reuse.earlier) if reuse else 0)
    decoder = _Decoder(preprocessing, source.given_splits, crops, masked)
    return _decode_all(source, decoder, reuse, new // IMAGES_PER_PROCESS if source.encoded else 0)


@dataclass(frozen=True)
class _Decoder:
    preprocessing: Preprocessing
    given_splits: frozenset[str]
    crops: int = 0
    masked: tuple[str, ...] = ()

    def __call__(self, jobs: list[tuple[Any, Any, str]]) -> list[tuple[Any, ...]]:
        """Decode some items, each given as its `read`, its `mask` and its split. Return the rest of each `Decoded`."""
        no_crops = np.zeros((0, *self.preprocessing.shape), np.uint8)
        found = [self._decode(*job, no_crops) for job in jobs]
        fitted = iter(self.preprocessing.fit_all([pixels for status, pixels, *_ in found if status == "ok"]))
        return [(status, next(fitted) if status == "ok" else pixels, *rest) for status, pixels, *rest in found]

    def _decode(self, read: Any, read_mask: Any, split: str, crops: np.ndarray) -> tuple[Any, ...]:
        try:
            pixels = self.preprocessing.with_channels(image := read())
        except Unreadable as fault:
            return str(fault), np.zeros(self.preprocessing.shape, np.uint8), "", crops
        content, mask = _content_digest(image), None
        split = split or draw_split(content, self.given_splits)
        if split == "train" and self.crops:
            crops = self.preprocessing.crops(pixels, self.crops, content)
        if read_mask and split in self.masked:
            with suppress(Unreadable):
                mask = self.preprocessing.fit(read_mask())
        return "ok", pixels, split, crops, content, pixels.shape[:2], mask


def _decode_all(source: Source, decoder: _Decoder, reuse: Reuse | None, processes: int) -> Iterator[Decoded]:
    largest = max(map(math.prod, source.sizes), default=1)
    each = largest + math.prod(decoder.preprocessing.shape[1:]) * (1 + decoder.crops)
    workers = min(loky.cpu_count(), max(PIXELS_AT_ONCE // each, 1))
    pool: Executor = _InPlace() if each <= 2 * TINY_PIXELS else ThreadPoolExecutor(workers)
    if min(workers, processes) > 1 and largest <= SMALL_PIXELS:
        workers = min(workers, processes)
        pool = loky.ProcessPoolExecutor(workers, timeout=IDLE_SECONDS, env={"OMP_NUM_THREADS": "1"})
    settings = (decoder.preprocessing, decoder.crops)

    def chunks() -> Iterator[tuple[list[tuple[Item, Decoded | None]], Any]]:
        items = iter(source.items)
        while some := list(islice(items, min(max(CHUNK_PIXELS // each, 1), CHUNK_IMAGES))):
            found = [(item, reuse.find(item, source, settings) if reuse else None) for item in some]
            yield found, [(item.read, item.mask, source.split_of(item)) for item, earlier in found if not earlier]

    with pool:
        for found, results in _in_order(pool, decoder, chunks(), 2 * workers):
            decoded = iter(results.result())
            for item, one in found:
                if not one:
                    one = Decoded(item, *next(decoded))
                    if reuse:
                        reuse.note(one, settings)
                yield one


class _InPlace(Executor):
    def submit(self, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        (done := Future[Any]()).set_result(work(*arguments, **options))
        return done


def _in_order(
    pool: Executor, work: Callable[[Any], Any], jobs: Iterable[tuple[Kept, Any]], ahead: int
) -> Iterator[tuple[Kept, Future[Any]]]:
    """Submit the second of each pair, and yield the first with its future. `Executor.map` would read all the jobs."""
    waiting: deque[tuple[Kept, Future[Any]]] = deque()
    for kept, job in jobs:
        waiting.append((kept, pool.submit(work, job)))
        if len(waiting) > ahead:
            yield waiting.popleft()
    yield from waiting


def _content_digest(image: np.ndarray | Samples) -> int:
    """Digest an image over white and at a depth of its own, so that no param can move it to another split."""
    if not isinstance(image, Samples):
        return pixel_digest(image)
    brightest = image.colours.max()
    return pixel_digest(image.levels(8 if brightest < 1 << 8 else 10 if brightest < 1 << 10 else 16))
