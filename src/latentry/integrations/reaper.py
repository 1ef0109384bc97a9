"""Ends the Ray processes of one run once its driver is gone, even by SIGKILL, and removes their scratch folder.

Run as a script, with a pipe from the driver as standard input. It knows those processes by a mark in the environment
that they inherited, so it touches no other Ray.
"""

import contextlib
import shutil
import sys

import psutil

MARK = "LATENTRY_RAY_SCRATCH"


def reap(scratch: str) -> None:
    marked = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == scratch]
    for process in list(marked):
        with contextlib.suppress(psutil.Error):
            marked += process.children(recursive=True)  # workers overwrite their environment with a title
    for process in marked:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(marked, timeout=0.2)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()
    reap(sys.argv[1])
