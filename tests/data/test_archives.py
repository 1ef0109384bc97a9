"""Archives that expand hugely. Each is read in a process with a cap on memory, CPU time and file size."""

import bz2
import io
import json
import lzma
import struct
import sys
import zipfile
import zlib
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
from PIL import Image
from projects import REPOSITORY, shell

from latentry.data.decoding import read_items
from latentry.data.opening import open_source
from latentry.data.preprocessing import Preprocessing

METHODS = {"deflate": zipfile.ZIP_DEFLATED, "bzip2": zipfile.ZIP_BZIP2, "lzma": zipfile.ZIP_LZMA}
BOMB_BYTES = 96 << 20
CAPPED = """
import json, resource, sys
from contextlib import ExitStack
from pathlib import Path
import psutil
from latentry.data.opening import select_reader
from latentry.data.statuses import Unreadable
from latentry.errors import UserError

def status(item):
    try:
        item.read()
    except Unreadable as fault:
        return str(fault)
    return "ok"

room = psutil.Process().memory_info().vms + (48 << 20)
for kind, cap in ((resource.RLIMIT_AS, room), (resource.RLIMIT_CPU, 20), (resource.RLIMIT_FSIZE, 8 << 20)):
    resource.setrlimit(kind, (cap, cap))
found = {}
for path in Path().iterdir():
    try:
        with ExitStack() as stack:
            found[path.name] = {item.path: status(item) for item in select_reader(str(path)).as_source(stack).items}
    except UserError as error:
        found[path.name] = str(error)
print(json.dumps(found))
"""


@cache
def bomb(method):
    """BOMB_BYTES of zeros, twice the memory that the reader is given, as a zip holds them."""
    zeros = bytes(BOMB_BYTES)
    if method == "lzma":  # it also asks for a window of 4 GiB
        options = {"id": lzma.FILTER_LZMA1, "preset": 0}
        return struct.pack("<BBHBI", 9, 4, 5, 93, 2**32 - 1) + lzma.compress(zeros, lzma.FORMAT_RAW, filters=[options])
    return bz2.compress(zeros) if method == "bzip2" else zlib.compress(zeros, wbits=-15)


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_bombs(path, method, names, declared):
    with zipfile.ZipFile(path, "w") as archive:
        if path.suffix == ".zip":
            archive.writestr("good.png", png(np.zeros((4, 4), np.uint8)))
        for name in names:
            archive.writestr(name, bomb(method))
            member = archive.getinfo(name)
            member.compress_type, member.file_size = METHODS[method], declared


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's cap on address space")
def test_huge_expansion_is_refused_under_a_cap(here):
    for method in METHODS:
        write_bombs(here / f"{method}-lying.zip", method, ["bomb.png"], 1000)
        write_bombs(here / f"{method}-one.zip", method, ["bomb.png"], 400 << 20)
        write_bombs(here / f"{method}-many.zip", method, [f"{n}.png" for n in range(20)], BOMB_BYTES)
        write_bombs(here / f"{method}-lying.npz", method, ["images.npy"], 1000)
        write_bombs(here / f"{method}-huge.npz", method, ["images.npy"], 1 << 30)
    found = json.loads(shell(here, sys.executable, "-c", CAPPED, PYTHONPATH=str(REPOSITORY / "src")))
    for method in METHODS:
        assert found[f"{method}-lying.zip"] == {"good.png": "ok", "bomb.png": "damaged"}
        assert found[f"{method}-one.zip"] == {"good.png": "ok", "bomb.png": "too large"}
        assert "the limit is 500 times. If it is real data, unpack it" in found[f"{method}-many.zip"]
        assert "cut short" in found[f"{method}-lying.npz"]
        assert "the limit is 500 times. If it is real data, save it with np.savez" in found[f"{method}-huge.npz"]


@pytest.mark.parametrize("method", METHODS)
def test_each_compression_is_read(method, here):
    images = np.random.default_rng(0).integers(0, 256, (2, 1, 1100, 1000), np.uint8)  # more than one chunk each
    with zipfile.ZipFile("a.zip", "w", METHODS[method]) as archive:
        for number, image in enumerate(images):
            archive.writestr(f"{number}.png", png(image[0]))
    with ExitStack() as stack:
        found = [
            one.pixels for one in read_items(open_source(str(here / "a.zip"), stack), Preprocessing(images.shape[1:]))
        ]
    assert np.array_equal(found, images)
