"""Keeps a demo's fleet running in the background, and takes commands for it over a Unix socket."""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from huygens import HuygensError
from huygens.cli.demo.fleet import DemoHost, fleet, start
from huygens.linux.run_dir import socket_path

LIFETIME_H = 8
_SOCKET = "keeper.sock"
_NONE_RUNS = "no demo is running. Start one with: huygens demo --keep"


def folder() -> Path:
    """One for each user, so that the commands need no address."""
    path = Path(tempfile.gettempdir(), f"huygens-demo-{os.getuid()}")
    with contextlib.suppress(FileNotFoundError):
        found = path.lstat()
        if found.st_uid != os.getuid() or found.st_mode != stat.S_IFDIR | 0o700:
            raise HuygensError(f"{path} is not a private folder of yours. Set TMPDIR to another place")
    return path


def launch() -> None:
    """Does nothing if a fleet is running. The keeper inherits the lock on the folder."""
    folder().mkdir(0o700, exist_ok=True)
    place = folder()
    with contextlib.ExitStack() as stack:
        stack.callback(os.close, lock := os.open(place, os.O_RDONLY))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        for each in place.iterdir():  # of a keeper that was killed
            shutil.rmtree(each) if each.is_dir() else each.unlink()
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        with socket_path(str(place / _SOCKET)) as path:
            listener.bind(path)
        listener.listen()
        log = stack.enter_context((place / "log").open("wb"))
        command = sys.executable, "-P", "-m", __name__, place
        subprocess.Popen(
            command,
            stdin=listener.fileno(),
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            cwd="/",
            start_new_session=True,
        )


def ask(command: str) -> None:
    """Returns when the keeper has done it."""
    try:
        with socket.socket(socket.AF_UNIX) as sock, socket_path(str(folder() / _SOCKET)) as path:
            sock.connect(path)
            sock.sendall(command.encode())
            is_done = sock.recv(1)
    except OSError:
        is_done = b""
    if not is_done:
        raise HuygensError(_NONE_RUNS)


def _serve(listener: socket.socket, hosts: list[DemoHost]) -> socket.socket:
    """Returns the connection that asked to stop."""
    deadline, by_name = time.monotonic() + LIFETIME_H * 3600, {each.name: each for each in hosts}
    unplugged: dict[str, contextlib.ExitStack] = {}
    while True:
        listener.settimeout(max(deadline - time.monotonic(), 0.001))
        connection = listener.accept()[0]
        match connection.recv(100).decode().split():
            case ["stop"]:
                return connection
            case ["unplug", name] if name not in unplugged:
                unplugged[name] = contextlib.ExitStack()
                unplugged[name].enter_context(by_name[name].unplugged())
            case ["replug", name] if name in unplugged:
                unplugged.pop(name).close()
                by_name[name].process = start(by_name[name], hosts)
        with connection, contextlib.suppress(OSError):
            connection.sendall(b".")


def _keep(place: Path) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with fleet(place) as hosts:
            asker = _serve(socket.socket(fileno=0), hosts)
    finally:
        shutil.rmtree(place)
    asker.sendall(b".")


if __name__ == "__main__":
    _keep(Path(sys.argv[1]))
