"""The shared page, written from Python and read by the C extension."""

import dataclasses
import multiprocessing
import struct
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import huygens
from huygens._units import DAY, MS, SECOND
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.linux.clocks import raw_ns
from huygens.linux.page_writer import PageWriter

SEGMENT = Segment(
    0, 1_800_000_000 * SECOND, 0, 0, 0, 5000, 15e-6, 20, 1e-9, 4, 1 << 62, MS, -1, 0xABC, 0, 1, False
)


def publish(writer, segment=SEGMENT):
    while not writer.add_segment(segment := dataclasses.replace(segment, start_ns=raw_ns() + MS)):
        pass
    return segment


@settings(max_examples=60)
@given(st.floats(-0.01, 0.01), st.integers(-MS, MS), st.integers(0, 2 * MS), st.integers(-1, SECOND))
def test_c_and_python_read_a_segment_alike(tmp_path_factory, rate, lag_ns, bound_ns, margin_ns):
    folder = tmp_path_factory.getbasetemp()
    (folder / "page").unlink(missing_ok=True)
    writer = PageWriter(folder)
    changes = {
        "rate": rate,
        "lag_ns": lag_ns,
        "slew_ns": 3 * MS,
        "bound_ns": bound_ns,
        "utc_margin_ns": margin_ns,
    }
    segment = publish(writer, dataclasses.replace(SEGMENT, **changes))
    # A system clock that is the oscillator itself lets convert() name the instant exactly.
    for knot_ns in (segment.start_ns - MS, segment.start_ns + 5 * MS):
        writer.add_knot(Knot(knot_ns, knot_ns, 0, 0))
    time.sleep(0.007)
    for at_ns in (segment.start_ns + MS, segment.start_ns + 4 * MS):
        read = huygens.Client(folder).convert(at_ns)
        assert (read.state, read.timescale) == (segment.state_at(at_ns), "0000000000000abc")
        assert read.ns == segment.ns_at(at_ns)
        assert (read.error_ns, read.bound_ns) == pytest.approx(
            (segment.error_at(at_ns), segment.bound_at(at_ns)), abs=1
        )
        assert read.utc_bound_ns == pytest.approx(segment.utc_bound_at(at_ns), abs=1)


@pytest.mark.parametrize("max_bound_ns", [0, MS, 5 * MS])
@pytest.mark.parametrize("age_s", [30, 66, 200, 400])
def test_c_and_python_age_a_segment_alike(tmp_path, max_bound_ns, age_s):
    """The writer refuses a segment that has begun, so its start is moved back in the file."""
    writer, start_ns = PageWriter(tmp_path), raw_ns() - age_s * SECOND
    changes = {"max_bound_ns": max_bound_ns, "utc_margin_ns": MS, "utc_drift_ppm": 300}
    segment = publish(writer, dataclasses.replace(SEGMENT, synced_until_ns=start_ns + 5 * SECOND, **changes))
    with (tmp_path / "page").open("r+b") as file:
        file.seek(64)
        file.write(struct.pack("=q", start_ns))
    segment = dataclasses.replace(segment, start_ns=start_ns)
    before_ns, now, after_ns = raw_ns(), huygens.Client(tmp_path).now(), raw_ns()
    assert segment.bound_at(before_ns) <= now.bound_ns <= segment.bound_at(after_ns)
    assert segment.utc_bound_at(before_ns) <= now.utc_bound_ns <= segment.utc_bound_at(after_ns)
    is_stale = age_s > max(65, max_bound_ns / 15_000)
    assert (now.bound_ns > 16_000 * age_s) == is_stale
    assert now.utc_bound_ns - now.bound_ns > 315_000 * age_s


def write_for_ever(folder, started, mesh_ns):
    writer = PageWriter(folder)
    for count in range(1, 1 << 40):
        mesh_ns += SECOND  # since a reading that is held back has a wider bound
        publish(
            writer, dataclasses.replace(SEGMENT, mesh_ns=mesh_ns, bound_ns=count, timescale=count, drift=0)
        )
        started.set()


def test_a_writer_killed_at_any_moment_leaves_whole_segments(tmp_path):
    context, client = multiprocessing.get_context("fork"), huygens.Client(tmp_path)
    for day in range(15):
        started = context.Event()
        writer = context.Process(target=write_for_ever, args=[tmp_path, started, SEGMENT.mesh_ns + day * DAY])
        writer.start()
        started.wait()
        time.sleep(0.002)
        readings = [client.now() for _ in range(5000)]
        writer.kill()
        writer.join()
        assert all(each.bound_ns == int(each.timescale, 16) + 1 for each in [*readings, client.now()])


def test_a_segment_that_is_late_is_refused(tmp_path):
    writer = PageWriter(tmp_path)
    assert not writer.add_segment(dataclasses.replace(SEGMENT, start_ns=raw_ns()))
    assert writer.last_segment() is None


@pytest.mark.parametrize(("place", "words"), [(8, "this version"), (20, "no huygensd is running")])
def test_a_page_of_another_version_or_boot_is_not_read_and_is_replaced(tmp_path, place, words):
    publish(PageWriter(tmp_path))
    with (tmp_path / "page").open("r+b") as file:
        file.seek(place)
        file.write(b"z")
    with pytest.raises(huygens.NotRunning, match=words):
        huygens.Client(tmp_path).now()
    assert PageWriter(tmp_path).last_segment() is None


def test_a_reading_that_is_held_back_has_a_wider_bound(tmp_path):
    writer, client = PageWriter(tmp_path), huygens.Client(tmp_path)
    segment = publish(writer, dataclasses.replace(SEGMENT, rate=-1, utc_margin_ns=0))  # it stands still
    time.sleep(0.002)
    first = client.now()
    publish(writer, dataclasses.replace(segment, mesh_ns=segment.mesh_ns - 900_000))
    time.sleep(0.002)
    held = client.now()
    assert held.ns == first.ns
    assert min(held.bound_ns, held.utc_bound_ns) > 900_000
