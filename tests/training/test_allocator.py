import platform
import resource

import psutil
import pytest
import torch

from latentry.training.allocator import reused_memory

BYTES = 64 << 20


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_freed_memory_is_used_again_and_goes_back_at_the_end():
    def faults():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        torch.ones(BYTES, dtype=torch.uint8)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    with reused_memory():
        with reused_memory():
            faults()
        assert min(faults() for _ in range(12)) < 16  # fresh memory takes 32 even in huge pages
        held = psutil.Process().memory_info().rss
    assert psutil.Process().memory_info().rss < held - BYTES // 2
