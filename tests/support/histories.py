"""Histories of synthetic hosts, written by the daemon's own writer."""

import signal

from click.testing import CliRunner

from huygens._history import Context, Stretch
from huygens._units import SECOND, US
from huygens.cli.main import huygens
from huygensd.storage.history import Files

NOON = 1_772_366_400 * SECOND  # 2026-03-01T12:00:00Z
CONTEXT = Context("0123456789abcdef", "gps-1", "observe")


def seconds(first, last, offset_ns=0, state="synced", utc_bound_ns=30 * US, start_ns=NOON, each_s=1):
    """From mesh time `first` to `last`, in seconds after the start."""
    return [
        Stretch(
            start_ns + second * SECOND - offset_ns,
            each_s * SECOND,
            state,
            offset_ns,
            0,
            10 * US,
            50,
            utc_bound_ns,
        )
        for second in range(first, last, each_s)
    ]


def write_history(folder, host, *runs):
    """Each run is what one daemon wrote."""
    for run in runs:
        files = Files(folder / host, host, "a-boot")
        assert files.append([CONTEXT, *run]) is None
        files._close("start")
    return sorted((folder / host).iterdir())


def run_cli(*arguments):
    handler = signal.getsignal(signal.SIGPIPE)  # after `merge`, a closed pipe would kill the test run
    try:
        return CliRunner().invoke(huygens, list(map(str, arguments)), catch_exceptions=False)
    finally:
        signal.signal(signal.SIGPIPE, handler)
