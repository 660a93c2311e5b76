"""`huygens top`: its order and layout at a thousand hosts, and the real thing on a terminal."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import termios

import pytest

from huygens import Delay
from huygens._types import HostClock
from huygens._units import MS, US
from huygens.cli.top.ranking import rank
from huygens.cli.top.screen import ViewState, draw
from support.daemons import PROGRAMS, eventually, synced


def large_mesh():
    names = [f"gpu-{number:04}.rack.example.org" for number in range(1000)]
    clocks = [
        HostClock(name, "holdover" if "0900" in name else "synced", 5 * US, 20, 15 * US, 0) for name in names
    ]
    paths = []
    for number, src in enumerate(names):
        for dst in (names[(number + step) % 1000] for step in (1, 7, 50, 333, -1, -7, -50, -333)):
            p99_ns = 2 * MS if "0417" in dst else 9 * US + number
            paths.append(
                Delay(src, dst, "default", 3 * US, 4 * US, p99_ns, loss=0.2 * ("0033" in src), samples=9)
            )
    return rank(clocks, paths)


def test_faulty_hosts_come_first_and_not_their_neighbours():
    assert [host.name[:8] for host in large_mesh().hosts[:3]] == ["gpu-0900", "gpu-0033", "gpu-0417"]


@pytest.mark.parametrize(("width", "height"), [(80, 23), (200, 60), (72, 9)])
def test_a_thousand_hosts_fit_the_screen(width, height):
    ranking, view = large_mesh(), ViewState()
    lines = [line.plain for line in draw(ranking, view, width, height)]
    assert (len(lines) <= height, max(map(len, lines)) <= width) == (True, True)
    assert lines[0].startswith("1,000 hosts: 1 holdover, 999 synced")
    assert lines[3].startswith("gpu-0900")
    if height > 9:
        assert any(line.startswith(" 1 gpu-0033") and "us!" in line for line in lines)
    view.first = 10**9
    assert "to 1,000," in draw(ranking, view, width, height)[1].plain


def test_once_and_json(mesh):
    shown = mesh[1].cli("top").stdout
    assert shown.startswith("3 hosts: 3 synced. 6 paths")
    assert "One-way p99" in shown
    document = json.loads(mesh[1].cli("top", "--json").stdout)
    assert (len(document["delays"]), all(0 < host["bound_ns"] < MS for host in document["hosts"])) == (
        6,
        True,
    )


def test_on_a_terminal_it_follows_the_mesh_outlives_the_daemon_and_restores_the_modes(fleet):
    first, second, third = synced(fleet.on_loopback(3, coordinators=1))
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    modes, command = termios.tcgetattr(theirs), [PROGRAMS / "huygens", "--run-dir", second.run_dir, "top"]
    process = fleet.spawn(
        command, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm", "NO_COLOR": "1"}
    )
    os.set_blocking(ours, False)
    drawn = bytearray()

    def shows(words):
        with contextlib.suppress(BlockingIOError):
            drawn.extend(os.read(ours, 1 << 20))
        return words in re.sub(r"\x1b\[[0-9;]*m", "", drawn.decode(errors="replace"))

    eventually(lambda: shows("3 synced"))
    os.write(ours, b"\x1b[Bf")
    eventually(lambda: shows("One-way p50"))
    os.write(ours, b"l")
    eventually(lambda: shows("No links between switches"))
    third.kill()
    eventually(lambda: shows("1 silent"))
    second.stop()
    eventually(lambda: shows("s old: no huygensd is running"))
    os.write(ours, b"q")
    eventually(lambda: shows("\0") or process.poll() is not None)
    assert (process.returncode, termios.tcgetattr(theirs), first.stop()) == (0, modes, 0)
    os.close(ours)
    os.close(theirs)
