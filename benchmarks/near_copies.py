"""How many re-saved and resized copies the manifest finds, and how many other images it takes for copies.

A source is a folder or zip of images, an .npz with `images`, or a gzipped IDX file such as MNIST's. Its images are
saved as files, and read as the pipeline reads them.
"""

import argparse
import gzip
import io
import tempfile
import zipfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from latentry.config.schema import Data
from latentry.data.fetched import Fetched, write_fetched
from latentry.data.manifest import build_manifest
from latentry.data.opening import open_source
from latentry.data.preprocessing import Preprocessing
from latentry.data.samples import flatten

FILTERS = Image.Resampling
EDITS = {  # scale, filter, format, quality
    "JPEG 95": (1, None, "JPEG", 95),
    "JPEG 85": (1, None, "JPEG", 85),
    "JPEG 75": (1, None, "JPEG", 75),
    "JPEG 50": (1, None, "JPEG", 50),
    "WebP 80": (1, None, "WEBP", 80),
    "2x, bicubic": (2, FILTERS.BICUBIC, "PNG", None),
    "0.75x, bilinear": (0.75, FILTERS.BILINEAR, "PNG", None),
    "0.75x, JPEG 75": (0.75, FILTERS.BICUBIC, "JPEG", 75),
    "0.5x, bilinear": (0.5, FILTERS.BILINEAR, "PNG", None),
    "0.5x, Lanczos": (0.5, FILTERS.LANCZOS, "PNG", None),
    "0.5x, JPEG 75": (0.5, FILTERS.BICUBIC, "JPEG", 75),
}
HARSH_EDITS = {  # shown, but not in the total: they leave little of a 28-pixel image
    "0.5x, nearest": (0.5, FILTERS.NEAREST, "PNG", None),
    "0.25x, JPEG 85": (0.25, FILTERS.LANCZOS, "JPEG", 85),
}
COPIES_OF_EACH_KIND = 100


def encoded(image, scale=1, resampling=None, file_format="PNG", quality=None):
    if image.has_transparency_data:
        image = Image.fromarray(flatten(image).squeeze())
    image = image.resize((round(image.width * scale), round(image.height * scale)), resampling)
    image.save(file := io.BytesIO(), file_format, quality=quality, compress_level=1)
    return file.getvalue()


def read_files(path):
    """The bytes of each image's file."""
    if path.is_dir():
        return [file.read_bytes() for file in sorted(path.rglob("*")) if file.suffix in (".jpg", ".png")]
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            return [
                archive.read(name)
                for name in archive.namelist()
                if name.endswith((".jpg", ".png")) and "mask" not in name
            ]
    if path.suffix == ".npz":
        images = np.load(path)["images"]
    else:
        images = np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28)
    return [encoded(Image.fromarray(image)) for image in images]


def fetch(path, folder, shape=None):
    with ExitStack() as stack:
        source = open_source(str(path), stack)
        write_fetched(source, Preprocessing(shape) if shape else Preprocessing.for_training(source, Data()), folder)
    return Fetched.open(folder)


def manifest_of(files, shape=None):
    with tempfile.TemporaryDirectory() as scratch:
        with zipfile.ZipFile(path := Path(scratch, "images.zip"), "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        fetched = fetch(path, Path(scratch, "fetched"), shape)
        return build_manifest(fetched).set_axis(list(fetched.paths())), fetched.images.shape[1:]


def found_copies(files, shape, rng):
    """For each edit, whether each copy was dropped and named rightly. In half the pairs, the edited one is held out."""
    edits, found = list((EDITS | HARSH_EDITS).items()), defaultdict(list)
    wanted, held_out = COPIES_OF_EACH_KIND * len(edits), len(files) // 5
    for start in range(0, wanted, held_out):
        placed, pairs = {}, []
        for number, row in enumerate(rng.permutation(len(files))):
            held = f"{('val', 'test')[number % 2]}/{number}"
            placed[held if number < held_out else f"train/{number}"] = files[row]
            if number < min(held_out, wanted - start):
                kind, edit = edits[(start + number) % len(edits)]
                pair = [files[row], encoded(Image.open(io.BytesIO(files[row])), *edit)]
                rng.shuffle(pair)
                placed[held], placed[f"train/{number}"] = pair
                pairs.append((kind, f"train/{number}", held))
        copy_of = manifest_of(placed, shape)[0]["copy_of"]
        for kind, copy, held in pairs:
            found[kind].append(copy_of[copy] == held)
    return found


def measure(path, most):
    rng, files = np.random.default_rng(1), read_files(path)
    files = [files[row] for row in np.sort(rng.permutation(len(files))[:most])]
    manifest, shape = manifest_of({str(number): content for number, content in enumerate(files)})
    dropped, kept = manifest["copy_of"].notna().sum(), (manifest["split"] == "train").sum()
    found = found_copies(files, shape, rng)
    return {
        "Images": f"{len(files):,} at {' x '.join(map(str, shape))}",
        "Training images dropped, with no copies added": f"{dropped:,} ({dropped / (dropped + kept):.2%})",
        "Copies found, of the next 11 kinds": f"{np.mean([found[kind] for kind in EDITS]):.1%}",
    } | {kind: f"{np.mean(hits):.0%}" for kind, hits in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("--images", type=int, help="use a random sample of this many from each source")
    arguments = parser.parse_args()
    if columns := [measure(path, arguments.images) for path in arguments.sources]:
        print(f"| | {' | '.join(path.name for path in arguments.sources)} |\n|---|{'--:|' * len(columns)}")
        for name in columns[0]:
            print(f"| {name} | {' | '.join(column[name] for column in columns)} |")
