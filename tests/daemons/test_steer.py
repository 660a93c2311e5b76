"""Mode "steer", on a fake kernel. tests/guest does the same to a real one."""

import re
import shutil
import signal
import time

import pytest

from huygens._units import HOUR, MS, SECOND, US
from support.daemons import AGREE_NS, eventually, free_port, synced, wait_synced
from support.fake_kernel import STA_INS, STA_PLL, STA_UNSYNC

STEER = {"mode": "steer", "reference_error": "2us"}


class Pair:
    """A reference, and a host to be steered whose oscillator is off."""

    def __init__(self, fleet, ppm=100, offset_ns=0, **clock):
        self.daemons = self.reference, self.host = fleet.on_loopback(2, coordinators=1, clock=STEER | clock)
        self.references_kernel = self.reference.drifting_kernel(-7, 3 * MS)
        self.kernel = self.host.drifting_kernel(ppm, offset_ns)
        self.timex = self.kernel.plan.timex
        self.timex.allowed = self.references_kernel.plan.timex.allowed = True

    def behind_ns(self):
        true_ns = time.time_ns()
        return self.references_kernel.system_ns(true_ns) - self.kernel.system_ns(true_ns)

    def settle(self):
        wait_synced(self.daemons)
        eventually(lambda: abs(self.behind_ns()) < AGREE_NS and not self.timex.status & STA_UNSYNC, 30)
        return self

    def start(self):
        synced(self.daemons)
        return self


def test_one_step_then_a_true_kernel_and_no_step_at_any_restart(fleet):
    pair = Pair(fleet, offset_ns=-2 * SECOND - 300 * MS)
    host, timex = pair.host, pair.timex
    timex.status, timex.offset, timex.adjtime, timex.freq = (
        STA_UNSYNC | STA_PLL | STA_INS,
        900,
        40_000,
        77 << 16,
    )
    pair.start().settle()
    assert (timex.steps, timex.status, timex.offset, timex.adjtime) == (1, 0, 0, 0)
    assert timex.ppm == pytest.approx(-107, abs=3)
    assert 2 <= timex.esterror < timex.maxerror < 500
    assert "stepped the system clock by +2.30 s" in host.log()
    assert host.cli("wait-sync", "--json").returncode == 0
    time.sleep(1.5)
    assert [
        host.metric(f"huygens_clock_{name}") for name in ("disciplined", "own_steps_total", "steps_total")
    ] == [1, 1, 0]
    assert (pair.reference.client.status().mode, pair.references_kernel.plan.timex.writes) == ("observe", 0)
    assert "is a reference, so it observes" in pair.reference.cli("status").stdout

    for lost in (None, host.run_dir, host.folder / "state"):
        assert host.stop() == 0
        assert timex.ppm == pytest.approx(-107, abs=3)
        pair.kernel.change(step_ns=SECOND)
        if lost:
            shutil.rmtree(lost)
        host.start()
        eventually(lambda: timex.ppm == pytest.approx(-607, abs=3) and timex.maxerror > 900_000)
        assert timex.steps == 1
        if lost == host.run_dir:
            eventually((host.run_dir / "joined.json").exists)


def test_a_pause_is_stepped_forward_even_across_a_restart_and_a_jump_ahead_is_listed(fleet):
    pair = Pair(fleet, offset_ns=500 * MS, max_offset="900ms")
    pair.daemons += fleet.on_loopback(1)  # two hosts cannot tell which of them was paused
    pair.daemons[2].drifting_kernel(3)
    host, timescale = pair.host, pair.start().settle().host.client.now().timescale
    host.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    pair.kernel.change(jump_ns=-SECOND)
    time.sleep(0.05)
    host.process.send_signal(signal.SIGCONT)
    eventually(lambda: "s, since this host's clocks fell behind the mesh" in host.log())
    assert pair.settle().timex.steps == 2

    host.kill()
    shutil.rmtree(host.run_dir)
    time.sleep(1)
    pair.kernel.change(jump_ns=-SECOND)
    host.start()
    eventually(lambda: pair.timex.steps == 3)
    assert pair.settle().timex.steps == 3

    pair.kernel.change(jump_ns=600 * MS)
    eventually(lambda: re.search(r"ms ahead of mesh time, and slewing that .* take (19|20)", host.problems()))
    assert (pair.timex.steps, host.client.now().timescale) == (3, timescale)


def test_an_oscillator_beyond_the_kernels_frequency_range(fleet):
    pair = Pair(fleet, ppm=2000, offset_ns=500 * MS + 1).start().settle()
    assert (pair.timex.tick, pair.timex.steps) == (9980, 1)


def test_an_absurd_offset_is_refused_until_the_clock_is_set_by_hand(fleet):
    pair = Pair(fleet, offset_ns=HOUR)
    pair.timex.status, pair.timex.maxerror = 0, 100
    pair.start()
    eventually(lambda: "ahead of mesh time, which is past `max_offset`" in pair.host.log())
    assert (pair.timex.steps, pair.timex.freq, pair.timex.status) == (0, 0, STA_UNSYNC)
    assert pair.host.metric("huygens_clock_disciplined") == 0
    pair.kernel.change(step_ns=-HOUR + 5 * SECOND)
    assert pair.settle().timex.steps == 1
    assert not pair.host.problems()


def test_it_stops_for_another_daemon_says_why_and_resumes_on_reload(fleet):
    pair = Pair(fleet, offset_ns=SECOND).start().settle()
    host, timex = pair.host, pair.timex
    pair.kernel.change(step_ns=50 * US)
    eventually(lambda: host.metric("huygens_clock_steps_total") == 1)
    assert not pair.settle().host.problems()

    pair.kernel.change(slew_ppm=200)
    eventually(lambda: "another program is slewing the system clock" in host.log())
    assert (timex.status, timex.ppm) == (STA_UNSYNC, pytest.approx(-107, abs=3))
    writes = timex.writes
    pair.kernel.change(slew_ppm=0)
    time.sleep(1.5)
    assert (timex.writes, host.metric("huygens_clock_disciplined")) == (writes, 0)
    assert host.client.status().state == "synced"

    host.reload()
    eventually(lambda: not timex.status & STA_UNSYNC)
    while "changed the system clock's frequency" not in host.problems():
        timex.freq = 5 << 16  # again, in case it fell between the daemon's reading and its writing
        time.sleep(0.7)
    assert (timex.freq, timex.steps) == (5 << 16, 1)


@pytest.mark.parametrize("even_reading", [False, True])
def test_without_the_right_it_says_so_once_and_still_gives_mesh_time(fleet, even_reading):
    pair = Pair(fleet, offset_ns=SECOND)
    pair.timex.allowed, pair.kernel.plan.clock_calls_denied = False, even_reading
    pair.start()
    assert pair.host.log().count("needs CAP_SYS_TIME") == 1
    assert "needs CAP_SYS_TIME" in pair.host.problems()
    assert not (pair.host.run_dir / "joined.json").exists()
    assert pair.host.stop() == 0


def test_the_kernel_is_told_when_the_time_can_no_longer_be_trusted(fleet):
    pair = Pair(fleet, offset_ns=SECOND, max_bound="150us").start().settle()
    before = pair.timex.maxerror
    pair.reference.kill()
    eventually(lambda: before + 100 < pair.timex.maxerror < 1000)
    eventually(lambda: pair.timex.status & STA_UNSYNC)
    assert (pair.timex.maxerror, pair.timex.ppm) == (16_000_000, pytest.approx(-107, abs=3))


def test_coordinators_observe_when_they_are_the_references(fleet):
    daemons = fleet.on_loopback(3, clock=STEER)
    kernels = [daemon.drifting_kernel(9 * number, number * SECOND) for number, daemon in enumerate(daemons)]
    for daemon, kernel in zip(daemons, kernels, strict=True):
        del daemon.settings["references"]
        kernel.plan.timex.allowed = True
    synced(daemons)
    eventually(lambda: kernels[2].plan.timex.steps)
    assert [daemon.client.status().mode for daemon in daemons] == ["observe", "observe", "steer"]
    assert [(kernel.plan.timex.steps, kernel.plan.timex.freq) for kernel in kernels[:2]] == [(0, 0), (0, 0)]


def test_a_simulated_clock_never_steers(fleet):
    (daemon,) = fleet.on_loopback(1, clock=STEER)
    daemon.fake_kernel()
    assert daemon.start().process.wait(20) == 2
    assert "must not steer a real clock" in daemon.log()


def test_a_reference_that_restarts_with_no_names_leaves_its_clock_to_ntp(fleet):
    daemons = reference, host = fleet.on_loopback(2, coordinators=1, clock=STEER)
    kernels = [reference.drifting_kernel(-7), host.drifting_kernel(20)]
    for daemon, kernel in zip(daemons, kernels, strict=True):
        del daemon.settings["references"]
        daemon.settings["coordinators"] = [
            reference.settings["listen"].replace("127.0.0.1", "coordinator.test")
        ]
        kernel.plan.address_of_test_name, kernel.plan.timex.allowed = b"127.0.0.1", True
    synced(daemons)
    eventually(lambda: host.metric("huygens_clock_disciplined") == 1)
    host.stop()
    reference.stop()
    kernels[0].plan.address_of_test_name = b""
    reference.start()
    eventually(lambda: "the system clock is left alone, since coordinator" in reference.problems())
    kernels[0].plan.address_of_test_name = b"127.0.0.1"
    eventually(lambda: reference.client.status().mode == "observe")
    assert kernels[0].plan.timex.writes == 0

    reference.settings["coordinators"] += [f"127.0.0.1:{free_port()}" for _ in range(3)]
    reference.reload()
    eventually(lambda: "WARNING the references are now" in reference.log())
