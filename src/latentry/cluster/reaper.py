"""End the Ray processes of one run once its driver is gone, even by SIGKILL, and remove their scratch folder.

Run as a script by the driver, with a pipe from it as standard input. It touches no other Ray: it knows these processes
as the driver's descendants or, if they are too young to have been seen, by a mark in the environment they inherited.
"""

import contextlib
import select
import shutil
import sys

import psutil

MARK = "LATENTRY_RAY_SCRATCH"


def watch(scratch: str) -> None:
    me = psutil.Process()
    driver, seen = psutil.Process(me.ppid()), set()
    while not select.select([sys.stdin], [], [], 0.5)[0]:
        with contextlib.suppress(psutil.Error):
            # Ray's processes overwrite their environment with a title, and lose their parent when the driver dies.
            seen |= {p for p in driver.children(recursive=True) if p != me and p.create_time() >= me.create_time()}
    seen |= {p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == scratch}
    for process in seen:
        with contextlib.suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(list(seen), timeout=0.2)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    watch(sys.argv[1])
