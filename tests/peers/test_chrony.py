"""Mode "chrony", with a real chronyd that is told to leave the clock alone."""

import getpass
import subprocess
import time

import pytest

from huygens._units import MS
from support.daemons import eventually, program, synced

INJECTED_NS = 1234 * MS


def test_chronyd_selects_us_and_reports_the_injected_offset(fleet):
    chronyd, chronyc, folder = (
        program("chronyd", "Debian: chrony"),
        program("chronyc", "Debian: chrony"),
        fleet.folder / "chrony",
    )
    folder.mkdir(0o700)
    clock = {"mode": "chrony", "chrony_socket": str(folder / "feed")}
    reference, host = fleet.on_loopback(2, coordinators=1, clock=clock)
    kernel = reference.drifting_kernel(-20, INJECTED_NS)
    synced([reference, host])
    line = f"refclock SOCK {folder}/feed refid HUYG poll 2"
    eventually(lambda: f"add `{line}` to chrony.conf" in host.problems())
    assert host.metric("huygens_clock_disciplined") == 0

    quiet = ["port 0", "cmdport 0", f"bindcmdaddress {folder}/control", f"pidfile {folder}/pid"]
    fleet.spawn([chronyd, "-x", "-d", "-U", "-u", getpass.getuser(), line, *quiet], stderr=subprocess.DEVNULL)

    def ask(command):
        done = subprocess.run(
            [chronyc, "-n", "-c", "-h", folder / "control", command], capture_output=True, text=True
        )
        return done.stdout.split(",")

    eventually(lambda: ask("sources")[:3] == ["#", "*", "HUYG"], 40)
    eventually(lambda: float(ask("tracking")[7]) == pytest.approx(20, abs=0.5))  # the system clock's ppm fast

    def wrong_ns():
        slow_s, true_ns = float(ask("tracking")[4]), time.time_ns()
        return slow_s * 1e9 - (kernel.system_ns(true_ns) - true_ns)

    eventually(lambda: abs(wrong_ns()) < 10_000)
    assert host.metric("huygens_clock_disciplined") == 1
    assert reference.client.status().mode == "observe"
    assert int(ask("sources")[5], 8) & 0b111 == 0b111  # its last polls all found samples

    reference.kill()
    eventually(lambda: host.metric("huygens_clock_disciplined") == 0)
    eventually(lambda: int(ask("sources")[6]) > 10, 30)  # seconds since the last one
