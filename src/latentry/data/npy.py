"""Write an .npy file piece by piece. Writing through a memory map would crash on a full disk, not raise."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike


@contextmanager
def npy_writer(path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> Iterator[Callable[[Any], object]]:
    """Yield a function that appends one row or several. The number of rows in `shape` need not be right."""
    header = {"descr": np.lib.format.dtype_to_descr(np.dtype(dtype)), "fortran_order": False, "shape": shape}
    path.unlink(missing_ok=True)  # not written over, since it may be a link to DVC's cache
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        yield lambda rows: file.write(np.asarray(rows, dtype).tobytes())
        count = (file.tell() - start) // (np.dtype(dtype).itemsize * math.prod(shape[1:]))
        file.seek(0)  # numpy pads the header, so that any count fits
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *shape[1:])})
