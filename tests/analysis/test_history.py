"""The history says what the clocks truly did, within its budget, and survives crashes."""

import json

import numpy as np
import pytest
from msgspec.structs import replace

from huygens import _history
from huygens._history import Stretch
from huygens._units import DAY, HOUR, MS, SECOND, US
from huygens.analysis import histories
from huygens.analysis.logs.clock_map import ClockMap
from huygens.core.clock.history_recorder import HistoryRecorder
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import SystemClock
from support import samples
from support.histories import NOON, run_cli, seconds, write_history

TICK_NS = 20 * MS


def segment(start_ns, lag_ns=0):
    mesh_ns, until_ns = NOON + start_ns + round(12e-6 * start_ns), start_ns + 5 * SECOND
    return Segment(
        start_ns, mesh_ns, 12e-6, lag_ns, 200 * MS, 9000, 15e-6, 20, 0, 0, until_ns, MS, 2000, 1, 0, 3, False
    )


def recorded(raws_ns, system_ns, reference="gps-1"):
    recorder, clock = HistoryRecorder(None), SystemClock()
    recorder.reference = reference
    for batch in range(0, len(raws_ns), 25):
        if batch % 50 == 0:
            recorder.add_segment(segment(int(raws_ns[batch])))
        readings = (each[batch : batch + 25].tolist() for each in (raws_ns, system_ns))
        for knot in clock.observe(list(zip(*readings, strict=True))):
            recorder.add_knot(knot)
    recorder.close()
    return recorder.records


def disturbed_clock(seed, span_s, steps):
    """A system clock, at every millisecond, that is slewed and stepped at random."""
    rng, raws_ns = np.random.default_rng(seed), np.arange(span_s * 1000) * MS
    rates = rng.choice([0, 20e-6, -200e-6, 500e-6], span_s * 2).repeat(500)
    jumps_ns = np.zeros(len(raws_ns))
    places = rng.choice(np.arange(1, len(raws_ns) // 100 - 1), steps, replace=False) * 100 + rng.integers(
        20, size=steps
    )
    jumps_ns[places] = rng.choice([-1, 1], steps) * rng.choice([50 * US, MS, 30 * MS, SECOND, HOUR], steps)
    return raws_ns, NOON + 7 * MS + raws_ns + (np.roll(rates, 7) * MS + jumps_ns).cumsum().astype(np.int64)


@pytest.mark.parametrize("seed", range(8))
def test_every_reading_is_converted_within_its_bound_through_slews_and_steps(tmp_path, seed):
    raws_ns, system_ns = disturbed_clock(seed, 30, steps=seed)
    write_history(tmp_path, "h1", recorded(raws_ns[::20], system_ns[::20]))
    clock, bounds_ns = ClockMap(histories.find([tmp_path], pytest.fail)["h1"], {}, pytest.fail), []
    for raw_ns, reading_ns in zip(raws_ns[:-100:3].tolist(), system_ns[:-100:3].tolist(), strict=True):
        true_ns = segment(0).ns_at(raw_ns)
        nearest = min(clock.options(reading_ns), key=lambda each: abs(each.ns - true_ns))
        assert abs(nearest.ns - true_ns) <= nearest.bound_ns - 9000 + 100  # mesh time itself is exact here
        bounds_ns.append(nearest.bound_ns)
    assert np.median(bounds_ns) < 200 * US


@pytest.mark.parametrize(("steps", "max_mb"), [(0, 15), (5000, 20)])
def test_a_day_takes_at_most_twenty_megabytes_whatever_the_clock_does(steps, max_mb):
    raws_ns, system_ns = disturbed_clock(1, 1200, steps)
    records = recorded(raws_ns[::20], system_ns[::20], "r" * 253)
    size = sum(len(_history.line("", each)[1]) for each in records)
    burst = 200_000 * bool(steps)
    assert (size - burst) * DAY / raws_ns[-1] + burst < max_mb * 1e6
    stretches = [each for each in records if isinstance(each, Stretch)]
    assert stretches[-1].mesh_span[1] > NOON + 1190 * SECOND or steps


@pytest.mark.parametrize(("step_ns", "why"), [(0, "day"), (400 * DAY, "step"), (-400 * DAY, "step")])
def test_a_new_file_says_whether_midnight_or_a_step_began_it(tmp_path, step_ns, why):
    raws_ns = np.arange(300) * TICK_NS
    start_ns = NOON if step_ns else NOON + 12 * HOUR - 3 * SECOND
    write_history(tmp_path, "h1", recorded(raws_ns, start_ns + raws_ns + step_ns * (raws_ns > 3 * SECOND)))
    assert [each.header.why for each in histories.find([tmp_path], pytest.fail)["h1"]] == ["start", why]


@pytest.mark.parametrize("tail", [b"", b"0123abc", bytes(9000)], ids=["none", "half a line", "zeros"])
@pytest.mark.parametrize("empty_file", [False, True])
def test_a_crash_breaks_no_chain(tmp_path, tail, empty_file):
    (path,) = write_history(tmp_path, "h1", seconds(0, 10))
    path.write_bytes(path.read_bytes()[: -30 if tail else None] + tail)
    if empty_file:
        path.with_name("00000002-2026-03-01.history").touch()
    write_history(tmp_path, "h1", seconds(15, 20))
    (host,) = (report := json.loads(run_cli("audit", tmp_path, "--tolerance=1ms", "--json").stdout))["hosts"]
    assert (host["breaks"], report["warnings"]) == ([], [])
    assert [(each["end_ns"], each["causes"]) for each in host["gaps"]] == [
        (NOON + 15 * SECOND, ["no record"])
    ]


def test_the_sample_of_version_one():
    (host,) = json.loads(
        run_cli("audit", samples.FOLDER / "history-1", "--tolerance=100us", "--json").stdout
    )["hosts"]
    assert (host["name"], host["references"], host["breaks"], host["gaps"]) == ("gpu-001", ["gps-1"], [], [])
    assert [(each["start_ns"], each["worst_ns"]) for each in host["clocks"]["mesh"]["excursions"]] == [
        (NOON + 2 * SECOND, 200 * US)
    ]
    assert [each["step_ns"] for each in host["steps"]] == [50 * US]


def test_a_later_releases_fields_are_skipped_and_its_version_is_refused(tmp_path):
    stretch = replace(seconds(0, 1)[0], step_ns=1)
    assert _history.parse(_history.line("", stretch)[1].replace(b"]", b',"new"]'))[2] == stretch
    (path,) = write_history(tmp_path, "h1", seconds(0, 1))
    path.write_bytes(path.read_bytes().replace(b'"version":1', b'"version":2'))
    result = run_cli("audit", tmp_path, "--tolerance=1ms")
    assert (result.exit_code, "needs a later release" in result.stderr) == (2, True)
