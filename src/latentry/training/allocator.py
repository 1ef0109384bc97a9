"""Have glibc keep the memory that one step frees for the next.

By default it hands large blocks back to the kernel, which then zeroes them again, page by page, at every step.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
USUAL_BLOCK = 32 << 20  # where glibc's own, sliding threshold ends. Before 2.35 it refuses a higher one
LARGEST_BLOCK = 256 << 20  # larger ones still go straight back, so that their gaps cannot raise the peak
MOST_KEPT = 2**31 - 1

_users: list[None] = []


@contextmanager
def reused_memory() -> Iterator[None]:
    """Keep freed memory for reuse within the block. It goes back to the system when the last such block ends."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, USUAL_BLOCK)
    libc.mallopt(M_MMAP_THRESHOLD, LARGEST_BLOCK)
    libc.mallopt(M_TRIM_THRESHOLD, MOST_KEPT)
    _users.append(None)
    try:
        yield
    finally:
        _users.pop()
        if not _users:
            libc.mallopt(M_MMAP_THRESHOLD, USUAL_BLOCK)
            libc.mallopt(M_TRIM_THRESHOLD, 2 * USUAL_BLOCK)
            libc.malloc_trim(0)
