"""Read the files of the catalogue's data sets."""

import lzma
import tarfile
from pathlib import Path

import numpy as np

from latentry.data.download import open_unpacked

SAMPLE = Path(__file__).with_name("sample")
CIFAR_BATCHES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")

Part = tuple[str, np.ndarray, np.ndarray]  # a file's name, its images (N, C, H, W) and their labels


def read_sample() -> list[Part]:
    images, labels = (lzma.decompress((SAMPLE / f"{name}.xz").read_bytes()) for name in ("images", "labels"))
    return [("mnist-sample", np.frombuffer(images, np.uint8).reshape(-1, 1, 28, 28), np.frombuffer(labels, np.uint8))]


def read_idx(files: list[Path]) -> list[Part]:
    def body(path: Path, header: int) -> np.ndarray:
        with open_unpacked(path) as file:
            return np.frombuffer(file.read(), np.uint8, offset=header)

    pairs = zip(files[::2], files[1::2], strict=True)
    return [(images.stem, body(images, 16).reshape(-1, 1, 28, 28), body(labels, 8)) for images, labels in pairs]


def read_cifar(path: Path) -> list[Part]:
    """Read CIFAR's binary batches, in which each record is a label byte, then the red, green and blue planes."""
    parts = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if (name := Path(member.name).name) in CIFAR_BATCHES and (file := archive.extractfile(member)):
                records = np.frombuffer(file.read(), np.uint8).reshape(-1, 3073)
                parts[name] = (name, records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0])
    return [parts[name] for name in CIFAR_BATCHES]
