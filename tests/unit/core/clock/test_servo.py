"""The servo against a model of the kernel's clock, scored against the map that it has to follow."""

import asyncio
import dataclasses
import json
import random

import pytest

from huygens._units import HOUR, MS, SECOND, US
from huygens.core.clock.servo import Limits, Sample, Servo
from huygens.core.clock.tuning import CLOCK
from huygens.linux.run_dir import boot_id
from huygensd.storage.step_state import StepState
from support.samples import FOLDER, LINE, SEGMENT, TIMESCALE

LIMITS = Limits(step_threshold_ns=100 * MS, max_slew=500e-6, max_offset_ns=1000 * SECOND)


class Host:
    def __init__(self, behind_ns, joined=(), rate=100e-6, bias=0.0):
        self.segment = dataclasses.replace(SEGMENT, lag_ns=0)
        self.raw_ns, self.system_ns = SEGMENT.start_ns, SEGMENT.mesh_ns - behind_ns
        self.rate, self.bias, self.has_loop = rate, bias, False
        self.servo, self.rng = Servo(LIMITS, list(joined)), random.Random(1)
        self.steps, self.adjustments, self.interference, self.connected = [], [], [], True

    @property
    def behind_ns(self):
        return self.segment.ns_at(self.raw_ns) - self.system_ns

    def sample(self):
        return Sample(self.raw_ns, self.system_ns + self.rng.randint(-20, 20), 50, self.rate, self.has_loop)

    def run(self, seconds):
        for _ in range(round(seconds * SECOND / CLOCK.servo_period_ns)):
            span_ns = round(CLOCK.servo_period_ns * self.rng.uniform(1, 1.2))
            self.raw_ns += span_ns
            self.system_ns += span_ns + round((self.rate + self.bias) * span_ns)
            if self.connected:
                line = {"start_ns": self.raw_ns, "mesh_ns": self.segment.ns_at(self.raw_ns)}
                self.segment = dataclasses.replace(self.segment, synced_until_ns=self.raw_ns + SECOND, **line)
            sample = self.sample()
            self.interference += filter(None, [self.servo.interference(sample)])
            self.adjustments.append(adjustment := self.servo.adjustment(sample, self.segment))
            if adjustment.rate is not None:
                self.rate, self.has_loop = adjustment.rate, False
                self.system_ns += adjustment.step_ns
                self.steps += [adjustment.step_ns] * bool(adjustment.step_ns)
                self.servo.applied(self.sample())
            if adjustment.max_error_ns is not None:
                assert adjustment.max_error_ns >= abs(self.behind_ns) + self.segment.utc_bound_at(self.raw_ns)
        return self


@pytest.mark.parametrize("behind_ns", [2 * SECOND, -999 * SECOND, 101 * MS])
def test_one_step_on_joining(behind_ns):
    host = Host(behind_ns).run(5)
    assert host.steps == [pytest.approx(behind_ns, abs=100 * US)]
    assert abs(host.behind_ns) < 100
    assert not host.interference


@pytest.mark.parametrize(("behind_ns", "joined"), [(90 * MS, []), (-90 * MS, []), (150 * MS, [TIMESCALE])])
def test_otherwise_it_slews_at_a_limited_rate_and_does_not_overshoot(behind_ns, joined):
    host = Host(behind_ns, joined)
    for _ in range(340):
        assert host.run(1).behind_ns * behind_ns / abs(behind_ns) > -100
    assert max(abs(adjustment.rate - SEGMENT.rate) for adjustment in host.adjustments) < 500.1e-6
    assert (host.steps, host.interference) == ([], [])
    assert abs(host.behind_ns) < 100


def test_a_new_timescale_allows_one_more_step_and_a_return_to_the_old_one_none():
    host = Host(2 * SECOND).run(5)
    for timescale, jump_ns in ((7, 9 * SECOND), (TIMESCALE, -9 * SECOND)):
        host.segment = dataclasses.replace(
            host.segment, timescale=timescale, mesh_ns=host.segment.mesh_ns + jump_ns
        )
        host.run(5)
    assert [round(each / SECOND) for each in host.steps] == [2, 9]


def test_a_kernel_that_runs_a_little_off_the_rate_it_was_given_leaves_no_offset():
    assert abs(Host(0, bias=1e-6).run(120).behind_ns) < 100


def test_an_absurd_offset_is_refused_and_the_step_is_kept_for_when_it_is_fixed():
    host = Host(-HOUR).run(5)
    assert {adjustment.rate for adjustment in host.adjustments} == {None}
    assert host.adjustments[-1].refused_ns == pytest.approx(-HOUR, abs=MS)
    host.system_ns -= HOUR + 3 * SECOND
    assert [round(each / SECOND) for each in host.run(2).steps] == [3]


def test_steps_by_others_are_slewed_back_or_refused_and_make_no_interference():
    host = Host(0).run(5)
    host.system_ns += 50 * US
    assert abs(host.run(20).behind_ns) < 100
    host.system_ns += HOUR
    adjustment = host.run(5).adjustments[-1]
    assert (adjustment.max_error_ns, adjustment.rate) == (None, pytest.approx(SEGMENT.rate, abs=1e-7))
    assert (host.steps, host.interference) == ([], [])


def test_holdover_coasts_with_a_growing_error_and_unsynced_stops_vouching():
    host = Host(0).run(5)
    host.connected = False
    errors_ns = [adjustment.max_error_ns for adjustment in host.run(80).adjustments[12:]]
    known = errors_ns[: errors_ns.index(None)]
    assert known == sorted(known)
    assert known[-1] > MS
    assert set(errors_ns[len(known) :]) == {None}
    assert host.rate == pytest.approx(SEGMENT.rate, abs=1e-8)


def test_a_timescale_is_not_joined_in_holdover():
    host = Host(2 * SECOND)
    host.segment, host.connected = dataclasses.replace(host.segment, synced_until_ns=0), False
    assert {adjustment.rate for adjustment in host.run(5).adjustments} == {None}


def test_without_utc_the_clock_is_steered_but_not_vouched_for():
    host = Host(SECOND)
    host.segment = dataclasses.replace(host.segment, utc_margin_ns=-1)
    assert {adjustment.max_error_ns for adjustment in host.run(5).adjustments} == {None}
    assert abs(host.behind_ns) < 100


@pytest.mark.parametrize(
    ("attribute", "change", "words"),
    [("rate", 0.002e-6, "frequency"), ("has_loop", True, "kernel's own"), ("bias", -20e-6, "slewing")],
)
def test_another_daemon_is_noticed(attribute, change, words):
    host = Host(0).run(5)
    setattr(host, attribute, getattr(host, attribute) + change)
    assert words in host.run(3).interference[0]


def test_what_a_stopped_daemon_left_behind_is_no_interference():
    host = Host(0, bias=500e-6)
    host.has_loop, host.connected, host.segment = (
        True,
        False,
        dataclasses.replace(host.segment, synced_until_ns=0),
    )
    host.run(5)
    host.connected, host.bias = True, 0.0
    assert not host.run(10).interference


def pause(host, pause_ns):
    """The oscillator and the system clock stop. Probes void the segment, and the next one has caught up."""
    caught_up = dataclasses.replace(host.segment, mesh_ns=host.segment.mesh_ns + pause_ns)
    host.segment = dataclasses.replace(host.segment, void=True)
    host.run(2).segment = caught_up
    return host


def steps_s(host):
    return [round(each / SECOND) for each in host.steps]


def test_each_pause_allows_one_step_forward_however_long_it_was():
    host = Host(0).run(5)
    for pause_ns in (30 * SECOND, HOUR):
        assert abs(pause(host, pause_ns).run(5).behind_ns) < 100
    host.system_ns -= SECOND  # by another program
    assert (steps_s(host.run(5)), host.interference) == ([30, 3600], [])


@pytest.mark.parametrize("pause_ns", [90 * MS, -3 * SECOND])
def test_a_short_pause_and_a_jump_ahead_are_slewed(pause_ns):
    host = pause(Host(0).run(5), pause_ns).run(5)
    assert (host.steps, host.adjustments[-1].left_ns) == ([], pytest.approx(pause_ns, abs=5 * MS))
    assert steps_s(pause(host, 30 * SECOND).run(5)) == [round(30 + pause_ns / SECOND)]


def test_a_pause_is_recognised_by_the_next_daemon_and_stepped_once_whenever_it_crashes():
    host = Host(0).run(5)
    (baseline,) = filter(None, (adjustment.baseline for adjustment in host.adjustments))
    pause(host, 30 * SECOND)
    for _ in range(2):
        host.servo = Servo(LIMITS, [TIMESCALE], baseline)
        assert steps_s(host.run(5)) == [30]


def test_a_pause_excuses_no_other_offset_and_no_step_that_is_forbidden():
    host = Host(0).run(5)
    host.system_ns -= HOUR
    assert pause(host, 30 * SECOND).run(2).adjustments[-1].refused_ns > HOUR
    host = Host(0)
    host.servo = Servo(dataclasses.replace(LIMITS, step_threshold_ns=LIMITS.max_offset_ns), [])
    assert pause(host.run(5), HOUR).run(2).adjustments[-1].refused_ns == pytest.approx(HOUR, abs=MS)
    assert host.steps == []


def test_a_stored_baseline_opens(tmp_path):
    record = (FOLDER / "joined-1-baseline.json").read_text().replace('"a-boot"', json.dumps(boot_id()))
    (tmp_path / "joined.json").write_text(record)

    async def read():
        return StepState(tmp_path, tmp_path).baseline

    assert asyncio.run(read()) == (TIMESCALE, LINE)
