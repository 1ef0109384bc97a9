import platform
import sys

import pytest
from projects import shell

# In a process of its own: after any failed allocation, glibc moves a thread to an arena that maps every large block.
SCRIPT = """
import resource, psutil
from latentry.training.allocator import reused_memory

BYTES = 64 << 20

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(BYTES)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with reused_memory():
    with reused_memory():
        faults()
    assert min(faults() for _ in range(12)) < 16  # fresh memory takes 32 even in huge pages
    held = psutil.Process().memory_info().rss
assert psutil.Process().memory_info().rss < held - BYTES // 2
print("reused and given back")
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_freed_memory_is_used_again_and_goes_back_at_the_end(tmp_path):
    assert "reused and given back" in shell(tmp_path, sys.executable, "-c", SCRIPT)
