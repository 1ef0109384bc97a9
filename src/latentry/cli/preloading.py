"""Import torch and MLflow once for a whole `dvc repro`, where each stage would take seconds to do so again.

`check` leaves behind a fork server, which imports the later stages while the earlier ones run, and ends with DVC.
A later stage's command hands its arguments and standard streams to a fork of that server, passes on signals, and ends
as the fork does. A command that finds no server runs by itself.
"""

import gc
import json
import os
import select
import signal
import socket
import struct
import sys
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from latentry import fileio

SWITCH = "LATENTRY_PRELOAD"
PRELOADED = ("train", "train-2d", "evaluate", "report", "register")
FORKED = (*PRELOADED, "tune", "diffusion")
# None of these may start CUDA or torch's threads, which a fork cannot use.
MODULES = (*(f"latentry.pipeline.{name.replace('-', '_')}" for name in PRELOADED), "latentry.tracking.preloaded")
PER_STAGE = ("DVC_STAGE", "PWD", "OLDPWD")
STREAMS = (0, 1, 2)


def share_imports() -> None:
    """It returns in the process that is to run the command in `sys.argv`."""
    if sys.platform != "linux" or "DVC_STAGE" not in os.environ or os.environ.get(SWITCH) == "0":
        return
    with suppress(OSError):  # no server, or one already
        if sys.argv[1:] == ["check"] and b"dvc" in Path(f"/proc/{_caller()}/cmdline").read_bytes():
            _start_server()
        elif sys.argv[1:] and sys.argv[1] in FORKED:
            _hand_over()


def _caller() -> int:
    """The parent, or its parent if that is a shell which only waits for this command, as dash does."""
    parent = Path("/proc", str(os.getppid()))
    if (parent / "cmdline").read_bytes().endswith(os.fsencode(f"\0-c\0latentry {' '.join(sys.argv[1:])}\0")):
        return int((parent / "stat").read_bytes().rpartition(b")")[2].split()[1])
    return os.getppid()


def _address() -> str:
    """Of all that a fork would inherit. So a stage under `nice`, `taskset` or variables of its own finds no server."""
    variables = {name: value for name, value in os.environ.items() if name not in PER_STAGE}
    limits = [Path("/proc/self", name).read_text() for name in ("limits", "cgroup")]
    python = [sys.executable, sys.path, list(sys.flags), sys.warnoptions, sys.stdout.isatty()]
    os.umask(mask := os.umask(0o077))
    share = [os.nice(0), sorted(os.sched_getaffinity(0)), mask]
    return f"\0latentry-{fileio.digest([_caller(), variables, limits, python, share])}"


def _is_own_user(connection: socket.socket) -> bool:
    _, user, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


def _start_server() -> None:
    import psutil

    dvc = psutil.Process(_caller())
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(_address())
        listener.listen()
        import_module("torch")  # `check` needs it too
        gc.freeze()  # or a collection would copy every page that the forks share
        if os.fork():
            return
        try:
            _detach()
            for module in MODULES:
                import_module(module)
            gc.freeze()
            while dvc.is_running() and dvc.status() != psutil.STATUS_ZOMBIE:
                if select.select([listener], [], [], 0.2)[0]:
                    with listener.accept()[0] as connection:
                        if _is_own_user(connection) and _fork_for(connection):
                            return
        except BaseException:  # a stage that then runs by itself reports whatever is wrong
            os._exit(1)
        os._exit(0)


def _detach() -> None:
    """The terminal's signals reach a stage through its command alone, and so only once."""
    os.setsid()
    with Path(os.devnull).open("r+b") as nowhere:
        for stream in STREAMS:
            os.dup2(nowhere.fileno(), stream)


def _fork_for(connection: socket.socket) -> bool:
    """True in the fork. In the server, it returns once the fork has ended."""
    message, streams, *_ = socket.recv_fds(connection, 1 << 16, len(STREAMS))
    request = json.loads(message)
    if not (stage := os.fork()):
        os.setpgid(0, 0)
        os.chdir(request["folder"])
        os.environ.update(request["variables"])
        sys.argv = request["arguments"]
        Path("/proc/self/comm").write_text(f"latentry {sys.argv[1]}")  # its name in `top`
        for given, stream in zip(streams, STREAMS, strict=True):
            os.dup2(given, stream)
            os.close(given)
        connection.send(b"%d" % os.getpid())
        return True
    for given in streams:
        os.close(given)
    while not (ended := os.waitpid(stage, os.WNOHANG))[0]:
        if select.select([connection], [], [], 0.02)[0]:  # the command was killed
            os.kill(stage, signal.SIGKILL)
    with suppress(OSError):
        connection.send(b"status %d" % os.waitstatus_to_exitcode(ended[1]))
    return False


def _hand_over() -> None:
    variables = {name: os.environ[name] for name in PER_STAGE if name in os.environ}
    request = {"folder": str(Path.cwd()), "variables": variables, "arguments": sys.argv}
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(_address())
        if _is_own_user(connection):
            socket.send_fds(connection, [json.dumps(request).encode()], STREAMS)
            if (stage := connection.recv(32)).isdigit():
                _follow(int(stage), connection)


def _follow(stage: int, connection: socket.socket) -> NoReturn:
    def pass_on(number: int, _: object) -> None:
        with suppress(ProcessLookupError):
            if number == signal.SIGTSTP:
                os.killpg(stage, signal.SIGSTOP)
                os.kill(os.getpid(), signal.SIGSTOP)
                os.killpg(stage, signal.SIGCONT)
            else:
                os.kill(stage, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGTSTP):
        signal.signal(number, pass_on)
    if not (answer := connection.recv(32)):  # the server was killed
        pass_on(signal.SIGKILL, None)
        sys.exit(f"Error: the process that preloads the stages was killed. Run again, or set {SWITCH}=0.")
    status = int(answer.split()[1])
    sys.exit(status if status >= 0 else 128 - status)
