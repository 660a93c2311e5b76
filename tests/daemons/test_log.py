"""A log that stalls, fails or is closed costs lines, and nothing else."""

import contextlib
import logging
import os
import pty
import socket
import subprocess
import sys
import termios

import pytest

from huygensd.host.log_queue import LogQueue
from huygensd.host.log_setup import RateLimit
from huygensd.host.tuning import HOST
from support.daemons import PROGRAMS, eventually, wait_synced


def fill(descriptor):
    os.set_blocking(descriptor, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(descriptor, b"\n" * 4096)
    os.set_blocking(descriptor, True)


class Log:
    """Takes nothing more until it is read."""

    def __init__(self, kind):
        self._kind, self._text = kind, ""
        if kind == "terminal":
            self.reader, self.writer = pty.openpty()
            termios.tcflow(self.writer, termios.TCOOFF)  # as Ctrl-S does
        else:
            ends = os.pipe() if kind == "pipe" else (each.detach() for each in socket.socketpair())
            self.reader, self.writer = ends
            fill(self.writer)
        os.set_blocking(self.reader, False)

    def read(self):
        if self._kind == "terminal":
            termios.tcflow(self.writer, termios.TCOON)
        with contextlib.suppress(BlockingIOError):
            while True:
                self._text += os.read(self.reader, 1 << 16).decode()
        return self._text


@pytest.fixture
def stalled():
    with contextlib.ExitStack() as stack:

        def make(kind="pipe"):
            log = Log(kind)
            stack.callback(os.close, log.reader)
            stack.callback(os.close, log.writer)
            return log

        yield make


def test_daemons_sync_and_stop_whatever_becomes_of_their_logs(fleet, stalled):
    logs = [stalled(kind) for kind in ("pipe", "socket", "terminal", "pipe")]
    reader, broken = os.pipe()
    os.close(reader)
    daemons = fleet.on_loopback(6)
    for daemon, stream in zip(daemons, [*(each.writer for each in logs), broken, None], strict=True):
        (daemon.folder / "log").touch()
        shell = 'exec "$@"' + " <&- >&- 2>&-" * (stream is None)
        command = ["sh", "-c", shell, "sh", PROGRAMS / "huygensd", "--config", daemon.write_config()]
        daemon.process = subprocess.Popen(command, stderr=stream)
    os.close(broken)
    wait_synced(daemons, 60)
    assert os.readlink(f"/proc/{daemons[-1].process.pid}/fd/2") == os.devnull
    for log in logs[:3]:
        eventually(lambda log=log: "listens on" in log.read())
    for daemon in daemons:
        daemon.process.terminate()
    assert [daemon.process.wait(10) for daemon in daemons] == [0] * 6
    assert all(log.read().rstrip().endswith("stopped") for log in logs[:3])


def test_a_start_up_error_and_a_crash_are_told_and_do_not_hang(tmp_path, stalled):
    crash = "from huygensd.host import log_setup; log_setup.set_up(); raise KeyError('the cause')"
    commands = [PROGRAMS / "huygensd", "--config", tmp_path / "absent"], [sys.executable, "-c", crash]
    unread = [subprocess.Popen(each, stderr=stalled().writer) for each in commands]
    try:
        told = [subprocess.run(each, capture_output=True, text=True, timeout=30) for each in commands]
        assert [each.wait(20) for each in unread] == [each.returncode for each in told] == [2, 1]
    finally:
        for each in unread:
            each.kill()
    assert "absent: no such file" in told[0].stderr
    assert told[1].stderr.endswith("KeyError: 'the cause'\n")


@pytest.mark.parametrize("is_blocking", [True, False])
def test_lines_beyond_the_limit_are_counted_and_room_is_kept_for_essential_ones(stalled, is_blocking):
    log = stalled()
    os.set_blocking(log.writer, is_blocking)
    queue = LogQueue(log.writer, "lost {}\n".format)
    for number in range(3000):
        queue.put(f"{number:0999}\n", is_essential=False)
    queue.put("a step\n" * 200, is_essential=True)
    eventually(lambda: log.read().count("a step") == 200)
    queue.drain(10)
    lines, place = log.read().strip().splitlines()[:-200], 0
    for line in lines:
        assert line.startswith("lost") or int(line) == place
        place += int(line[5:]) if line.startswith("lost") else 1
    assert place == 3000
    assert len(lines) < HOST.log_queue_bytes // 4 // 1000 + 5


def test_lines_lost_while_nobody_reads_are_reported_to_the_next_reader(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as first, path.open("wb") as writer:
        first.close()
        queue = LogQueue(writer.fileno(), "lost {}\n".format)
        queue.write("one\ntwo\n")
        queue.drain(10)
        with path.open("rb", buffering=0) as second:
            queue.write("three\n")
            queue.drain(10)
            assert second.read(100) == b"lost 2\nthree\n"


@pytest.mark.parametrize("name", ["huygensd.clock.publisher", "huygensd.storage.retention"])
def test_jumps_and_deletions_pass_the_rate_limit_and_leave_it_to_others(name):
    limit, records = (
        RateLimit(),
        (logging.makeLogRecord({"name": name, "levelno": logging.INFO}),) * 2 * HOST.log_burst_lines,
    )
    assert all(map(limit.filter, records))
    assert limit.filter(logging.makeLogRecord({"name": "huygensd.host.status_log", "levelno": logging.INFO}))
