"""Tells the service manager that the daemon is ready, how it is, and that it is alive. See sd_notify(3)."""

import asyncio
import contextlib
import os
import socket

from huygens._status import Status
from huygens._units import format_duration
from huygens.core.probing.records import RecordQueue
from huygensd.host.tuning import HOST
from huygensd.status import StatusSource


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.sendto(
                message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address
            )


def _summary(status: Status) -> str:
    parts = [str(status.state)]
    if status.timescale:
        parts += [
            f"offset {format_duration(status.offset_ns, signed=True)}",
            f"bound {format_duration(status.bound_ns)}",
        ]
    if status.problems:
        parts.append("see `huygens status` for problems")
    return ", ".join(parts)


async def run(source: StatusSource, records: RecordQueue) -> None:
    """The watchdog is fed by the probe thread's rounds, which go on whether or not any peer answers."""
    if "NOTIFY_SOCKET" not in os.environ:
        return
    timeout_us = os.environ.get("WATCHDOG_USEC", "")
    watched = timeout_us.isdecimal() and os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    period_s = min(int(timeout_us) / 4e6, HOST.systemd_status_s) if watched else HOST.systemd_status_s
    notify("READY=1")
    rounds = -1
    while True:
        before, rounds = rounds, records.last.rounds
        notify(f"STATUS={_summary(source.status([]))}" + "\nWATCHDOG=1" * (watched and rounds != before))
        await asyncio.sleep(max(period_s, 0.1))
