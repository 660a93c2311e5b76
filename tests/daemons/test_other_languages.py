"""libhuygens and ClockBound's segments, against daemons on drifting clocks."""

import ctypes
import mmap
import struct
import subprocess
import time

import pytest

import huygens
from huygens._units import MS, SECOND, US
from support import library
from support.daemons import Fleet, eventually, synced

# From ClockBound's docs/PROTOCOL.md: the header, two timespecs, the bound, the drift and the status.
LAYOUTS = {"shm": (1, struct.Struct("=IIIHH5qI4xi4x")), "shm0": (2, struct.Struct("=IIIHH5q8xIi8x"))}
COARSE = 6


@pytest.fixture(scope="module")
def pair():
    """The first host's system clock is UTC."""
    with Fleet() as fleet:
        daemons = fleet.on_loopback(2, coordinators=1, clock={"reference_error": "2us"})
        for daemon, clock in zip(daemons, ((5, 0), (-30, 7 * MS)), strict=True):
            daemon.kernel = daemon.drifting_kernel(*clock)
        for daemon in daemons:
            daemon.start()
        for daemon in daemons:
            eventually(lambda daemon=daemon: daemon.client.status().utc_bound_ns, 30)
        yield daemons


def test_the_example_agrees_with_the_python_client(pair, tmp_path):
    example, host = library.build(tmp_path, library.ROOT / "examples/now.c"), pair[1]
    before, (ns, bound_ns), after = host.python(f"""
import huygens, json, subprocess
client = huygens.Client()
before, printed, after = client.now(), subprocess.check_output(["{example}"]), client.now()
print(json.dumps([before.ns, list(map(int, printed.split())), after.ns]))
""")
    assert before < ns < after
    assert 0 < bound_ns < 2 * host.client.status().bound_ns + MS
    alone = subprocess.run(example, env={"HUYGENS_RUN_DIR": str(tmp_path)}, capture_output=True, text=True)
    assert (alone.returncode, "no huygensd is running" in alone.stderr) == (1, True)


def test_each_language_reads_the_others_stamps(mesh, tmp_path):
    library.build(tmp_path, library.ROOT / "examples/now.c")
    c = ctypes.CDLL(str(tmp_path / "lib/libhuygens.so.1"))
    c.huygens_open.restype = ctypes.c_void_p
    clock = ctypes.c_void_p(c.huygens_open(bytes(mesh[0].run_dir)))
    stamp, elapsed, began_ns = ctypes.create_string_buffer(32), (ctypes.c_int64 * 3)(), time.monotonic_ns()
    assert c.huygens_stamp(clock, stamp) == 0
    assert c.huygens_since(clock, mesh[1].client.stamp(), ctypes.c_size_t(huygens.STAMP_SIZE), elapsed) == 0
    theirs, span_ns = mesh[1].client.since(stamp.raw), (time.monotonic_ns() - began_ns) * 1.001
    for ns, bound_ns in (elapsed[:2], (theirs.ns, theirs.bound_ns)):
        assert -bound_ns < ns < span_ns + bound_ns
    c.huygens_close(clock)


class Segment:
    """Mapped once, as ClockBound's clients do."""

    def __init__(self, daemon, name):
        self._version, self._layout = LAYOUTS[name]
        with (daemon.run_dir / "clockbound" / name).open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def read(self):
        """The true instant, the bound then, and the status."""
        while (data := self._memory[:]) != self._memory[:] or data[14] % 2:
            continue
        *header, generation, as_of_s, as_of_ns, void_s, _, bound_ns, drift_ppb, status = self._layout.unpack(
            data
        )
        assert (header, generation > 0) == ([0x414D5A4E, 0x43420200, self._layout.size, self._version], True)
        true_ns, coarse_ns = time.time_ns(), time.clock_gettime_ns(COARSE)
        age_ns = coarse_ns - as_of_s * SECOND - as_of_ns
        assert age_ns >= 0
        return true_ns, bound_ns + age_ns * drift_ppb // SECOND, status * (coarse_ns < void_s * SECOND)


def test_clockbounds_bound_covers_the_system_clock_through_slews_steps_and_a_restart(pair):
    reference, host = pair
    segments = [Segment(host, name) for name in LAYOUTS]

    def excesses_ns(seconds):
        """By how much the bound exceeds the true distance from UTC."""
        found, end = [], time.monotonic() + seconds
        while time.monotonic() < end:
            for true_ns, bound_ns, status in (each.read() for each in segments):
                assert status in (1, 2)
                found.append(
                    bound_ns - abs(host.kernel.system_ns(true_ns) - reference.kernel.system_ns(true_ns))
                )
            time.sleep(0.005)
        assert min(found) >= 0
        return found

    def await_two_updates(after_ns):
        """No bound can foresee a step, or a slew beyond 500 ppm."""
        eventually(lambda: time.time_ns() > after_ns)
        for _ in range(2):
            seen = segments[0]._memory[:]
            eventually(lambda seen=seen: segments[0]._memory[:] != seen)

    eventually(lambda: segments[0].read()[2] == 1)
    eventually(lambda: min(excesses_ns(0.5)) < 500 * US)
    host.kernel.change(slew_ppm=490)
    excesses_ns(1)
    await_two_updates(host.kernel.change(slew_ppm=83_333))
    excesses_ns(1)
    await_two_updates(host.kernel.change(slew_ppm=0, step_ns=SECOND))
    excesses_ns(0.5)
    host.kill()
    excesses_ns(0.5)
    host.start()
    excesses_ns(3)
    eventually(lambda: min(excesses_ns(0.5)) < 500 * US)


def test_without_a_bound_on_utc_clockbounds_status_is_unknown(fleet):
    (daemon,) = synced(fleet.on_loopback(1))
    _, bound_ns, status = Segment(daemon, "shm0").read()
    assert (status, bound_ns > 10**18) == (0, True)
    assert (daemon.run_dir / "clockbound/shm").stat().st_mode & 0o777 == 0o644
