"""The files in the run directory."""

import contextlib
import functools
import os
from collections.abc import Iterator

DEFAULT = "/run/huygens"
PAGE = "page"
SOCKET = "api.sock"
CLOCKBOUND = "clockbound"
LOCK = "lock"
CONFIG = "config"  # a link to the file that the daemon was started with
CONTROL = "control.sock"  # in the state directory
_LONGEST_SOCKET_PATH = 107


@functools.cache
def boot_id() -> str:
    """Oscillator readings mean nothing across a reboot, so the page says which boot it is from."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip().ljust(36)[:36]
    except OSError:
        return "\0" * 36


@contextlib.contextmanager
def socket_path(path: str) -> Iterator[str]:
    """A path to the same socket that fits a socket address, however long its directory's path is."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield path
        return
    directory = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{directory}/{os.path.basename(path)}"
    finally:
        os.close(directory)
