"""A reference's own error, against models of its clock, kernel and NTP daemon, scored against true time."""

import asyncio
import dataclasses
from pathlib import Path

import pytest

from huygens._config import Config
from huygens._units import DAY, HOUR, MS, SECOND, US
from huygens.linux import chronyd, clocks, timesyncd
from huygensd.clock import reference_error
from huygensd.tuning import DAEMON
from support.samples import NS, SEGMENT

DISTANCE_NS, SERVER_AHEAD_NS = 500 * US, 300 * US
PPM = 40e-6  # the oscillator's gain


class Host:
    def __init__(self, ahead_ns):
        self.true_ns, self.raw_ns, self.system_ns = NS, HOUR, NS + ahead_ns
        self.rate, self.max_error_ns, self.leap, self.has_loop = 0.0, None, 0, False
        self.chronyd = self.timesyncd = self.own = None
        self.figures = []

    @property
    def measured_ns(self):
        return self.true_ns + SERVER_AHEAD_NS - self.system_ns

    def instant(self):
        return clocks.Instant(self.raw_ns, self.system_ns, 50)

    def discipline(self):
        return clocks.KernelDiscipline(
            self.rate, self.max_error_ns, self.max_error_ns is not None, self.has_loop, self.leap
        )

    def step(self, step_ns):
        self.system_ns, self.max_error_ns = self.system_ns + step_ns, None

    def start(self, stated_ns=None, restored=None):
        config = Config(Path(), (), Path(), "h1", reference_error_ns=stated_ns)
        self.own = reference_error.ReferenceClockError(config, restored)
        self.tasks.append(self.loop.create_task(self.own.run()))
        return self

    def run(self, seconds, *, scored=True):
        """Fails if a figure is ever false. Returns the last one."""
        self.figures = []
        self.loop.run_until_complete(self._run(seconds, scored))
        return self.figures[-1] if self.figures else None

    async def _run(self, seconds, scored):
        for _ in range(seconds):
            span_ns = round(SECOND * (1 + PPM))
            self.true_ns, self.raw_ns = self.true_ns + SECOND, self.raw_ns + span_ns
            self.system_ns += span_ns + round(self.rate * span_ns)
            self.max_error_ns = None if self.max_error_ns is None else self.max_error_ns + 500 * US
            for daemon in filter(None, (self.chronyd, self.timesyncd)):
                daemon.advance(span_ns)
            for _ in range(2 if self.own else 0):  # before the daemons are asked, and after
                self.figures.append(figure_ns := self.own.now_ns())
                assert not scored or figure_ns is None or figure_ns >= abs(self.system_ns - self.true_ns)
                for _ in range(4):
                    await asyncio.sleep(0)

    @property
    def message(self):
        return self.own.assessment.text


class Chronyd:
    """It applies half of each sample's offset, as a regression over earlier samples does."""

    def __init__(self, host, *, steers=True, poll_s=64):
        self.host, self.steers, self.poll_s, host.chronyd = host, steers, poll_s, self
        self.refid, self.leap, self.is_synchronised, self.is_frozen = b"\n\0\0\1", 0, True, False
        self.correction_ns, self.rate, self.updates = host.measured_ns, 1 / (1 + PPM) - 1, 0
        self.slew, self.skew = 0.0, 0.1e-6
        self._update()

    def _update(self):
        host = self.host
        self.left_ns = (host.measured_ns - self.correction_ns) // 2
        self.correction_ns += self.left_ns
        self.updated_ns, self.age_s, self.updates = host.system_ns + self.correction_ns, 0, self.updates + 1
        if self.steers:
            host.max_error_ns = DISTANCE_NS + abs(self.correction_ns)

    def advance(self, span_ns):
        self.correction_ns -= round((self.slew if self.steers else -self.rate) * span_ns)
        self.age_s += 1
        if self.is_frozen:
            return
        if self.age_s >= self.poll_s:
            self._update()
        if self.steers:
            self.slew = min(max(self.correction_ns / (4 * SECOND), -1 / 12), 1 / 12)
            self.host.rate = self.rate + self.slew

    def report(self):
        grown_ns = round((self.skew + 1e-6) * self.age_s * SECOND)
        tracking = chronyd.ChronydTracking(
            *(self.refid, self.is_synchronised, self.leap, self.updated_ns, self.correction_ns),
            *(-self.left_ns, self.updates, self.rate, 0.0, self.skew, DISTANCE_NS + grown_ns),
        )
        source, now = (
            chronyd.ChronydSource(True, False, self.age_s, self.left_ns, DISTANCE_NS),
            self.host.instant(),
        )
        return None if self.is_frozen else chronyd.ChronydReport(tracking, (source,), now, now)


class Timesyncd:
    """It leaves the rate wrong, as its loop does for hours."""

    def __init__(self, host, poll_s=32):
        self.host, self.poll_s, host.timesyncd, host.has_loop = host, poll_s, self, True
        self.slewing_ns = self.spike_ns = 0
        self.poll()

    def poll(self):
        host, offset_ns = self.host, self.host.measured_ns + self.spike_ns
        error_ns, self.age_s = DISTANCE_NS + abs(self.spike_ns), 0
        self.exchange = timesyncd.NtpExchange(
            b"GPS\0", host.system_ns, offset_ns, error_ns, bool(self.spike_ns)
        )
        if not self.spike_ns:
            step_ns = offset_ns if abs(offset_ns) >= 400 * MS else 0
            host.system_ns, host.max_error_ns, self.slewing_ns = (
                host.system_ns + step_ns,
                0,
                offset_ns - step_ns,
            )

    def advance(self, _):
        self.host.system_ns += self.slewing_ns // 8
        self.slewing_ns, self.age_s = self.slewing_ns - self.slewing_ns // 8, self.age_s + 1
        if self.age_s >= self.poll_s:
            self.poll()

    def report(self):
        return timesyncd.TimesyncdReport(self.exchange, self.host.instant(), self.host.instant())


@pytest.fixture
def host(monkeypatch):
    async def at_once(call):
        return call()

    made = Host(0)
    made.loop, made.tasks = asyncio.new_event_loop(), []
    monkeypatch.setattr(reference_error, "in_thread", at_once)
    monkeypatch.setitem(vars(DAEMON), "ntp_poll_s", 0)
    monkeypatch.setattr(reference_error, "_PTP_SOCKET", "")
    monkeypatch.setattr(clocks, "instant", made.instant)
    monkeypatch.setattr(clocks, "raw_ns", lambda: made.raw_ns)
    monkeypatch.setattr(clocks, "discipline", made.discipline)
    monkeypatch.setattr(chronyd, "ask", lambda _: made.chronyd and made.chronyd.report())
    monkeypatch.setattr(
        timesyncd.TimesyncdClient, "ask", lambda _: made.timesyncd and made.timesyncd.report()
    )
    yield made
    for task in made.tasks:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            made.loop.run_until_complete(task)
    made.loop.close()


def segment_at(host, mesh_ns, **changes):
    return dataclasses.replace(SEGMENT, start_ns=host.raw_ns, mesh_ns=mesh_ns, rate=-PPM, **changes)


def test_the_kernels_figure_alone_proves_nothing(host):
    host.max_error_ns = 0
    assert host.start().run(3) is None
    assert "neither chronyd nor systemd-timesyncd answers" in host.message


def test_under_chronyd_it_is_small_from_the_start_and_between_the_longest_polls(host):
    Chronyd(host, poll_s=1024)
    host.run(700)
    host.start().run(1100)
    assert max(host.figures[1:]) < 2 * MS
    assert host.message == "chronyd vouches for this reference's clock"


@pytest.mark.parametrize("daemon", [Chronyd, Timesyncd])
@pytest.mark.parametrize("step_ns", [3 * MS, -200 * MS, 5 * SECOND])
def test_a_step_by_another_program_is_covered_until_it_is_corrected(host, daemon, step_ns):
    daemon(host)
    host.start().run(70)
    host.step(step_ns)
    assert host.run(1000) < 6 * MS
    assert None not in host.figures


@pytest.mark.parametrize("daemon", [Chronyd, Timesyncd])
def test_a_step_before_huygensd_started_leaves_it_unknown_until_the_next_poll(host, daemon):
    daemon(host)
    host.run(5)
    host.step(200 * MS)
    assert host.start().run(20) is None
    assert "wait for its next poll" in host.message
    assert host.run(50) is not None


def test_a_chronyd_that_has_yet_to_measure_the_rate_is_held_to_the_kernels_tolerance(host):
    Chronyd(host).skew = 1.0
    assert 30 * MS < host.start().run(60) < 40 * MS


def test_a_chronyd_that_does_not_steer_answers_for_what_another_program_does(host):
    Chronyd(host, steers=False)
    host.rate, host.max_error_ns = -300e-6, 7 * SECOND
    assert host.start().run(30) is None
    assert host.run(200) is not None


def test_a_chronyd_that_freezes_in_a_fast_slew_is_trusted_for_half_a_minute(host):
    host.step(-3 * SECOND)
    daemon = Chronyd(host)
    host.start().run(20)
    daemon.is_frozen = True
    assert host.run(28) > 500 * MS
    assert host.run(5) is None


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"refid": b"HUYG"}, "follows mesh time"),
        ({"refid": bytes((127, 127, 1, 1))}, "`local` stratum"),
        ({"is_synchronised": False}, "is not synchronised"),
    ],
)
def test_a_chronyd_with_no_outside_source_does_not_vouch(host, change, words):
    vars(Chronyd(host)).update(change)
    assert host.start().run(80) is None
    assert words in host.message


@pytest.mark.parametrize("ahead_ns", [390 * MS, -390 * MS, HOUR])
@pytest.mark.parametrize("late_s", [0, 9])
def test_under_timesyncd_it_covers_the_slew_and_the_wrong_rate(host, ahead_ns, late_s):
    host.step(ahead_ns)
    daemon = Timesyncd(host)
    host.run(late_s)
    assert host.start().run(300) < 6 * MS
    assert None not in host.figures[1:]
    daemon.poll_s = 1024
    host.run(1100)
    assert 40 * MS < max(host.figures) < 100 * MS  # the clock gains 41 ms between polls


def test_a_spike_that_timesyncd_ignored_is_still_a_measurement(host):
    daemon = Timesyncd(host)
    host.start().run(100)
    daemon.spike_ns = 20 * MS
    assert 20 * MS < host.run(200) < 60 * MS


@pytest.mark.parametrize("daemon", [Chronyd, Timesyncd])
@pytest.mark.parametrize("seen", ["void", "jump", "void, then a restart", "jump, then a restart"])
def test_after_a_pause_nothing_from_before_it_is_believed(host, daemon, seen):
    daemon(host)
    host.start().run(70)
    host.own.take_segment(before := segment_at(host, host.true_ns))
    host.true_ns += 300 * MS
    segment = dataclasses.replace(before, void=True) if "void" in seen else segment_at(host, host.true_ns)
    if "restart" in seen:
        host.start(restored=segment)
    else:
        host.own.take_segment(segment)
    assert host.run(1000) < 6 * MS


def test_a_leap_second_is_announced_and_not_in_the_figure_unless_it_may_have_been_ignored(host):
    host.true_ns = host.system_ns = (NS // DAY + 1) * DAY - 100 * SECOND
    daemon = Chronyd(host)
    daemon.leap = 1
    assert (host.start().run(99) < MS, host.own.leap) == (True, 1)
    daemon.leap, daemon.is_frozen = 0, True
    host.run(1)
    host.true_ns, daemon.is_frozen = host.true_ns - SECOND, False
    assert (host.run(5) > SECOND, host.own.leap) == (True, 0)
    host.leap = -1
    assert host.own.leap == -1


def test_a_stated_error_holds_only_while_the_kernel_is_synchronised(host):
    assert host.start(2 * US).run(2, scored=False) == 2 * US
    assert "though no time daemon has ever synchronised it" in host.message
    host.rate, host.max_error_ns = 1 / (1 + PPM) - 1, 0
    host.system_ns = host.true_ns
    assert host.run(5) == 2 * US
    host.step(SECOND)
    assert host.run(5) is None
    assert "`reference_error` does not hold" in host.message


def test_a_stated_error_waits_for_linuxptp_and_grows_when_that_stops(host, monkeypatch, tmp_path):
    monkeypatch.setattr(reference_error, "_PTP_SOCKET", tmp_path)
    host.step(SECOND)
    assert host.start(50 * US).run(3) is None
    host.system_ns, host.rate, host.max_error_ns = host.true_ns, -PPM + 3e-6, 0
    assert host.run(5) == 50 * US
    assert host.run(600) < 10 * MS
    assert "linuxptp has stopped" in host.message


def test_a_stated_error_gives_way_to_a_daemon_that_disproves_it(host):
    daemon = Chronyd(host)
    daemon.leap = -1
    assert (host.start(MS).run(70), host.own.leap) == (MS, -1)
    host.step(SECOND)
    host.run(100)
    assert host.run(1000, scored=False) == MS
    host.true_ns += 10 * SECOND
    host.run(64, scored=False)
    daemon.correction_ns, daemon.left_ns = host.measured_ns, 0
    assert host.run(3, scored=False) > SECOND
