"""Controls fake_kernel.c: one host's clocks and kernel faults, changeable while its programs run."""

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

GRID_NS = 50_000_000


class Change(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("from_ns", "jump_ns", "offset_ns")),
        ("rate", ctypes.c_double),
    )


class Plan(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("stamps_lost_percent", "stamps_late_ms", "sends_failing_percent")
        ),
        *((name, ctypes.c_int64) for name in ("sends_hang", "clock_calls_denied", "no_ipv6")),
        ("address_of_test_name", ctypes.c_char * 48),
        *((name, ctypes.c_int64) for name in ("epoch_ns", "first_ns", "grid_ns", "points", "change_count")),
        ("changes", Change * 4096),
    )


@functools.cache
def library():
    folder = Path(tempfile.mkdtemp(prefix="huygens-fake-kernel-"))
    atexit.register(shutil.rmtree, folder)
    source, built = Path(__file__).with_suffix(".c"), folder / "fake_kernel.so"
    flags = ["-O2", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "-o", built, source, "-ldl", "-lm"], check=True)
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
        self.plan.changes[0], self.plan.change_count = Change(self.plan.first_ns, 0, offset_ns, 0), 1
        self.environment = {"LD_PRELOAD": str(library()), "FAKE_KERNEL": str(path)}

    def change(self, *, step_ns=0, slew_ppm=None, jump_ns=0, at_ns=None):
        """Steps or slews the system clock, or makes every clock jump. Returns the true instant."""
        at_ns = at_ns or time.time_ns() + 20_000_000
        last = self.plan.changes[self.plan.change_count - 1]
        offset_ns = last.offset_ns + round(last.rate * (at_ns - last.from_ns)) + step_ns
        rate = last.rate if slew_ppm is None else slew_ppm / 1e6
        self.plan.changes[self.plan.change_count] = Change(at_ns, last.jump_ns + jump_ns, offset_ns, rate)
        self.plan.change_count += 1
        return at_ns

    def _at(self, true_ns):
        changes = self.plan.changes[: self.plan.change_count]
        change = next((each for each in reversed(changes) if each.from_ns <= true_ns), changes[0])
        place = (true_ns - self.plan.first_ns) / GRID_NS
        return change, np.interp(place, np.arange(len(self._wander_ns)), self._wander_ns)

    def raw_ns(self, true_ns):
        """What the host's oscillator shows at a true instant."""
        change, phase_ns = self._at(true_ns)
        return true_ns - self.plan.epoch_ns + int(phase_ns) + change.jump_ns

    def system_ns(self, true_ns):
        """What the host's system clock shows at a true instant."""
        change, phase_ns = self._at(true_ns)
        return (
            true_ns
            + int(phase_ns + change.rate * (true_ns - change.from_ns))
            + change.jump_ns
            + change.offset_ns
        )
