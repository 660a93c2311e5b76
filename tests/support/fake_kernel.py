"""Controls fake_*.c: one host's clocks and kernel faults, changeable while its programs run."""

import atexit
import ctypes
import functools
import mmap
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from huygens.sim.oscillator import GRID_NS

STA_PLL, STA_INS, STA_UNSYNC = 0x1, 0x10, 0x40
TX_ON, TX_ONE_STEP = 1, 2
FILTER_NONE, FILTER_ALL, FILTER_PTP_OVER_ETHERNET, FILTER_PTP = 0, 1, 9, 12
PRECISE, EXTENDED, BASIC = 1, 2, 4


def _integers(names):
    return [(name, ctypes.c_int64) for name in names.split()]


class Change(ctypes.Structure):
    _fields_ = (*_integers("from_ns jump_ns offset_ns"), ("rate", ctypes.c_double))


class Course(ctypes.Structure):
    _fields_ = (*_integers("count"), ("changes", Change * 4096))

    def at(self, true_ns):
        """What it has added to the oscillator, and to the system clock beyond that."""
        changes = self.changes[: self.count]
        change = next((each for each in reversed(changes) if each.from_ns <= true_ns), changes[0])
        return change.jump_ns, change.offset_ns + int(change.rate * (true_ns - change.from_ns))


class Timex(ctypes.Structure):
    _fields_ = _integers("allowed writes steps tick freq status maxerror esterror offset adjtime")

    @property
    def ppm(self):
        return (self.tick - 10_000) * 100 + self.freq / 65536


class Nic(ctypes.Structure):
    _fields_ = (
        *_integers(
            "present receive_filters transmit_type receive_filter settings_made setting_denied "
            "methods method_used read_delay_ns clock_ns clock_ppm "
            "one_at_a_time transmit_dead stamps_skipped other_interface software_late_ns "
            "no_software_transmit moderation_us adaptive"
        ),
        ("driver", ctypes.c_char * 32),
    )


class Plan(ctypes.Structure):
    """struct plan of fake_kernel.h."""

    _fields_ = (
        *_integers(
            "stamps_lost_percent stamps_late_ms sends_failing_percent sends_hang clock_calls_denied no_ipv6"
        ),
        ("address_of_test_name", ctypes.c_char * 48),
        ("timex", Timex),
        ("nic", Nic),
        *_integers("epoch_ns first_ns grid_ns points"),
        ("by_test", Course),
        ("by_host", Course),
    )


@functools.cache
def library():
    folder = Path(tempfile.mkdtemp(prefix="huygens-fake-kernel-"))
    atexit.register(shutil.rmtree, folder)
    sources, built = sorted(Path(__file__).parent.glob("fake_*.c")), folder / "fake_kernel.so"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", built, *sources, "-ldl", "-lm"], check=True)
    return built


@functools.cache
def epoch_ns():
    """The machine's system clock less its oscillator."""
    tries = [
        (
            time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW),
            time.time_ns(),
            time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW),
        )
        for _ in range(100)
    ]
    before, system, after = min(tries, key=lambda each: each[2] - each[0])
    return system - (before + after) // 2


class FakeKernel:
    """True time is the machine's own system clock."""

    def __init__(self, path, wander_ns=(0.0, 0.0), offset_ns=0):
        """`wander_ns` is the oscillator's phase from now on, every GRID_NS."""
        self._wander_ns = np.array(wander_ns, np.float64)
        path.write_bytes(bytes(ctypes.sizeof(Plan)) + self._wander_ns.tobytes())
        with path.open("r+b") as file:
            self.plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
        self.plan.epoch_ns, self.plan.first_ns = epoch_ns(), time.time_ns()
        self.plan.grid_ns, self.plan.points = GRID_NS, len(self._wander_ns)
        self.plan.by_test.changes[0] = Change(self.plan.first_ns, 0, offset_ns, 0)
        self.plan.by_test.count = self.plan.by_host.count = 1
        self.plan.timex = Timex(tick=10_000, status=STA_UNSYNC, maxerror=16_000_000, esterror=16_000_000)
        self.environment = {"LD_PRELOAD": str(library()), "FAKE_KERNEL": str(path)}

    def change(self, *, step_ns=0, slew_ppm=None, jump_ns=0, at_ns=None):
        """Steps or slews the system clock, or makes every clock jump. Returns the true instant."""
        at_ns = at_ns or time.time_ns() + 20_000_000
        course = self.plan.by_test
        jumped_ns, offset_ns = course.at(at_ns)
        rate = course.changes[course.count - 1].rate if slew_ppm is None else slew_ppm / 1e6
        course.changes[course.count] = Change(at_ns, jumped_ns + jump_ns, offset_ns + step_ns, rate)
        course.count += 1
        return at_ns

    def fit_nic(self, **nic):
        """Gives the loopback interface hardware stamps, which are switched off."""
        usual = {"present": True, "methods": PRECISE | EXTENDED | BASIC, "clock_ns": 10**9, "clock_ppm": 30}
        for name, value in (usual | {"receive_filters": 1 << FILTER_ALL | 1 << FILTER_PTP | 1} | nic).items():
            setattr(self.plan.nic, name, value)
        return self.plan.nic

    def raw_ns(self, true_ns):
        """What the host's oscillator shows at a true instant."""
        phase_ns = np.interp(
            (true_ns - self.plan.first_ns) / GRID_NS, np.arange(len(self._wander_ns)), self._wander_ns
        )
        return true_ns - self.plan.epoch_ns + int(phase_ns) + self.plan.by_test.at(true_ns)[0]

    def system_ns(self, true_ns):
        """What the host's system clock shows at a true instant."""
        offsets_ns = (course.at(true_ns)[1] for course in (self.plan.by_test, self.plan.by_host))
        return self.raw_ns(true_ns) + self.plan.epoch_ns + sum(offsets_ns)
