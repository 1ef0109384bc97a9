"""Read a data set of the catalogue, downloading it if need be."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from latentry.console import progress
from latentry.data.catalogue import CATALOGUE
from latentry.data.download import download
from latentry.data.named import read_cifar, read_idx, read_sample
from latentry.data.source import SPLITS, Item, Source
from latentry.data.sources.base import SourceReader

DOWNLOADS = Path("data/downloads")


class Named(SourceReader):
    context = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name

    def as_source(self, stack: ExitStack) -> Source:
        known = CATALOGUE[self.name]
        with progress("Downloading", unit="B") as bar:
            files = [download(archive, known.mirrors, DOWNLOADS / self.name, bar.update) for archive in known.archives]
        parts = read_sample() if not files else read_cifar(files[0]) if self.name == "cifar10" else read_idx(files)

        def items() -> Iterator[Item]:
            splits = (split for split, count in zip(SPLITS, known.counts, strict=True) for _ in range(count))
            for file, images, labels in parts:
                for row, (image, label) in enumerate(zip(images, labels, strict=True)):
                    yield Item(f"{file}[{row}]", partial(image.transpose, 1, 2, 0), known.classes[label], next(splits))

        count = sum(known.counts)
        sizes = Counter({known.shape[1:]: count})
        channels = Counter({known.shape[0]: count})
        return Source(items(), count, sizes, channels, frozenset(SPLITS), known.classes, published=True)
