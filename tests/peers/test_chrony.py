"""Real chronyds, told to leave the clock alone: one that vouches for a reference, and one that is fed."""

import getpass
import json
import subprocess
import time

import pytest

from huygens._units import MS
from support import ntp_server
from support.daemons import PROGRAMS, eventually, free_port, program, synced

INJECTED_NS = 1234 * MS


class Chronyd:
    """It runs under its daemon's clocks, and is the one that that daemon asks."""

    def __init__(self, fleet, daemon):
        self._programs = [program(name, "Debian: chrony") for name in ("chronyd", "chronyc")]
        self._fleet, self._daemon, self._port = fleet, daemon, free_port()
        self.folder = daemon.folder / "chrony"
        self.folder.mkdir(0o700)
        daemon.environment["HUYGENS_CHRONYD_PORT"] = str(self._port)

    def start(self, *lines):
        quiet = ["port 0", f"cmdport {self._port}", "bindcmdaddress /", f"pidfile {self.folder}/pid"]
        command = [self._programs[0], "-4", "-x", "-d", "-U", "-u", getpass.getuser(), *lines, *quiet]
        return self._fleet.spawn(self._daemon.command(*command), stderr=subprocess.DEVNULL)

    def ask(self, command):
        flags = ["-n", "-c", "-h", "127.0.0.1", "-p", str(self._port)]
        done = subprocess.run([self._programs[1], *flags, command], capture_output=True, text=True)
        return [line.split(",") for line in done.stdout.splitlines()] or [[]]


def test_a_reference_is_vouched_for_and_a_fed_chronyd_gets_only_what_its_allowance_covers(fleet):
    reference, host = fleet.on_loopback(2, coordinators=1)
    references_kernel, kernel = reference.drifting_kernel(0, 30 * MS), host.drifting_kernel(20, -INJECTED_NS)
    upstream, fed = Chronyd(fleet, reference), Chronyd(fleet, host)
    host.settings["clock"] = {"mode": "chrony", "chrony_socket": str(fed.folder / "feed")}
    line = f"refclock SOCK {fed.folder}/feed-100ms refid HUYG poll 2 delay 0.2 prefer"
    old_line = f"refclock SOCK {fed.folder}/feed refid OLD poll 2"
    fed_process = fed.start(old_line)
    fleet.spawn(ntp_server.command("127.0.0.1", port := free_port(), 4 * MS, 5 * MS))
    upstream.start(f"server 127.0.0.1 port {port} minpoll -1 maxpoll -1")
    synced([reference, host])
    eventually(lambda: "no samples, since mesh time's distance from UTC is unknown" in host.problems())

    eventually(lambda: f"add `{line}` to chrony.conf" in host.problems(), 30)
    assert "chronyd vouches for this reference's clock" in reference.client.status().notes
    eventually(lambda: host.client.now().utc_bound_ns < 40 * MS)  # once chronyd knows its rate
    assert host.client.now().utc_bound_ns > 30 * MS
    assert (host.metric("huygens_clock_disciplined"), fed.ask("sources")[0][5]) == (0, "0")  # never reached
    fed_process.terminate()
    fed_process.wait()
    fed.start(line)
    eventually(lambda: fed.ask("sources")[0][:3] == ["#", "*", "HUYG"], 40)
    eventually(lambda: float(fed.ask("tracking")[0][7]) == pytest.approx(20, abs=0.5))  # its clock's ppm fast

    def wrong_ns():
        slow_s, true_ns = float(fed.ask("tracking")[0][4]), time.time_ns()
        return slow_s * 1e9 - (references_kernel.system_ns(true_ns) - kernel.system_ns(true_ns))

    eventually(lambda: abs(wrong_ns()) < 10_000)
    assert float(fed.ask("tracking")[0][10]) == pytest.approx(0.2)  # the root delay that it serves
    assert host.metric("huygens_clock_disciplined") == 1
    assert "1.26 s behind mesh time, which takes chronyd 15.2 s or more" in host.problems()
    assert int(fed.ask("sources")[0][5], 8) & 0b111 == 0b111  # its last polls all found samples
    doctor = subprocess.run(host.command(PROGRAMS / "huygens", "doctor", "--json"), capture_output=True)
    (finding,) = (each for each in json.loads(doctor.stdout)["findings"] if each["check"] == "refclock")
    assert (finding["level"], "allows 100 ms" in finding["detail"]) == ("ok", True)

    reference.settings["clock"] = {"reference_error": "101ms"}
    reference.reload()
    eventually(lambda: "is past `chrony_allowance`, 100 ms" in host.problems())
    assert host.metric("huygens_clock_disciplined") == 0
    reference.settings["clock"] = {}
    reference.reload()
    eventually(lambda: host.metric("huygens_clock_disciplined") == 1)
    reference.kill()
    eventually(lambda: host.metric("huygens_clock_disciplined") == 0)
    eventually(lambda: int(fed.ask("sources")[0][6]) > 10, 30)  # seconds since the last one
