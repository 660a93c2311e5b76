"""Reads this host's clocks. Nothing here can set one."""

from typing import NamedTuple

from huygens.linux import _native

raw_ns = _native.raw_ns
withhold_clock_setting = _native.withhold_clock_setting


class Instant(NamedTuple):
    """The oscillator and the system clock, read within `width_ns` of each other."""

    raw_ns: int
    system_ns: int
    width_ns: int

    @property
    def gap_ns(self) -> int:
        """Only steps and slews of the system clock change this."""
        return self.system_ns - self.raw_ns


class KernelDiscipline(NamedTuple):
    """struct discipline of ext/host/steering.h."""

    rate: float
    max_error_ns: int | None
    synchronised: bool
    has_loop: bool
    leap: int


class StampConverter:
    """The probe thread's conversion of timestamps to oscillator time, for the simulator's records."""

    def __init__(self) -> None:
        self._ring = bytearray(_native.BRACKET_RING_SIZE)

    def convert(self, records: memoryview) -> None:
        """Converts whole rounds of records in place."""
        _native.records_to_raw(self._ring, records)


def instant() -> Instant:
    return Instant(*_native.read_clocks())


def discipline() -> KernelDiscipline:
    """Raises OSError where a sandbox forbids even asking."""
    rate, max_error_ns, synchronised, has_loop, leap = _native.read_discipline()
    return KernelDiscipline(rate, None if max_error_ns < 0 else max_error_ns, synchronised, has_loop, leap)
