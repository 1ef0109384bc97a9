"""`make install`: make .venv and install latentry there, showing progress. pip's own output goes to a log.

It must run on an old Python far enough to say that the Python is too old.
"""

import argparse
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

OLDEST, NEWEST, REFUSED = (3, 11), (3, 14), (3, 14, 1)  # as in pyproject.toml
VENV = Path(".venv")
LOG = VENV / "install.log"
SHOWN_LINES = 15


def unsupported(version, system, machine, release):
    """Why Ray or torch has no wheel for this, if so. `release` is that of macOS, or of glibc on Linux."""
    if not OLDEST <= version[:2] <= NEWEST or version == REFUSED:
        found, oldest, newest, refused = (".".join(map(str, one)) for one in (version, OLDEST, NEWEST, REFUSED))
        fix = "Name another, as in: make install PYTHON=python3.13"
        return f"latentry needs Python {oldest} to {newest} (except {refused}), and this is {found}. {fix}"
    numbers = [int(number) for number in re.findall(r"\d+", release)]
    if system == "Darwin" and machine != "arm64":
        return "torch and Ray have no build for Intel Macs. On Apple silicon, use a Python that is built for arm64."
    if system == "Darwin":
        return "" if numbers >= [14] else f"torch needs macOS 14 or later, and this is {release}. Update macOS."
    if system != "Linux" or machine not in ("x86_64", "aarch64"):
        return f"latentry runs on Linux (x86-64 or ARM64) and macOS, not {system} {machine}. On Windows, use WSL."
    return "" if numbers >= [2, 28] else "torch needs glibc 2.28 or later. Use a newer Linux, or a container of one."


def packages():
    return len(list(VENV.glob("lib/*/site-packages/*.dist-info")))


def status(log, installed):
    """What pip is doing, from its log so far and the number of packages that it has added."""
    wanted = re.findall(r"^Installing collected packages: (.*)", log, re.MULTILINE)
    if wanted:
        total = wanted[0].count(",") + 1
        return f"installed {min(installed, total)} of {total} packages"
    found = re.findall(r"^Collecting ([\w.-]+)", log, re.MULTILINE)
    return f"getting package {len(found)}, {found[-1]}" if found else "starting"


def pip_install(label, *arguments):
    command = [VENV / "bin/python", "-u", "-m", "pip", "install", "--constraint", "constraints.txt", *arguments]
    start, before, terminal = time.monotonic(), packages(), sys.stderr.isatty()
    with LOG.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as pip:
        while pip.poll() is None:
            line = f"{label}: {status(LOG.read_text(errors='replace'), packages() - before)}"
            print(f"\r\033[K{line}" if terminal else line, end="" if terminal else "\n", file=sys.stderr, flush=True)
            try:
                pip.wait(0.5 if terminal else 15)
            except subprocess.TimeoutExpired:
                continue
    print("\r\033[K" * terminal, end="", file=sys.stderr)
    if pip.returncode:
        end = "\n".join(LOG.read_text(errors="replace").splitlines()[-SHOWN_LINES:])
        sys.exit(f"{end}\n\nError: pip failed. Its whole log is {LOG}.")
    print(f"{label}: done in {time.monotonic() - start:.0f} s.", file=sys.stderr)


def main(extras, torch_index):
    system = platform.system()
    release = platform.mac_ver()[0] if system == "Darwin" else platform.libc_ver()[1]
    reason = unsupported(sys.version_info[:3], system, platform.machine(), release)
    if reason:
        sys.exit(f"Error: {reason}")
    if not (VENV / "bin/pip").exists() and subprocess.call([sys.executable, "-m", "venv", VENV]):
        sys.exit(1)
    if torch_index:
        pip_install("Installing PyTorch", "--no-deps", "--index-url", torch_index, "torch", "torchvision")
    pip_install(f"Installing latentry[{extras}]", "--editable", f".[{extras}]")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras")
    parser.add_argument("--torch-index")
    options = parser.parse_args()
    main(options.extras, options.torch_index)
