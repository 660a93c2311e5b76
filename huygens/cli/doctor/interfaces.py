"""The doctor's checks of the NICs that probes leave by: their timestamps, and what spoils those."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from huygens._config import Config
from huygens.cli.doctor.finding import Finding, from_line
from huygens.linux import ethtool, nics

_ALLOW_DATA = Path("/proc/sys/net/core/tstamp_allow_data")
_MERGING = "rx-gro-list", "rx-udp-gro-forwarding"
_USE_HARDWARE = 'set `timestamping = "auto"` and run `huygens install`'


def _hardware(name: str, found: nics.Capabilities) -> Finding:
    detail = f"{name} has hardware timestamps, on {found.clock}"
    if found.needs_ptp:
        detail += f", for PTP frames only, so probes go to UDP port {nics.PTP_PORT}"
    return Finding("timestamps", "ok", detail)


def _software(name: str, found: nics.Capabilities) -> Finding:
    driver = ""
    with contextlib.suppress(OSError):
        driver = ethtool.driver(name)
    # bnxt lists them, but skips them for small packets, which it writes straight to the NIC.
    if found.software_transmit and driver != "bnxt_en":
        has_both = f"it has hardware ones too, which are more precise: {_USE_HARDWARE}"
        other = has_both if found.clock else found.reason.replace(name, "it", 1)
        return Finding("timestamps", "ok", f"{name} has software timestamps; {other}")
    detail = f"{name}'s driver may not stamp what it sends; if so, the error is microseconds"
    if found.clock:
        return Finding("timestamps", "warning", detail, f"it has hardware timestamps, so {_USE_HARDWARE}")
    fix = "use Linux 6.16 or later" if driver == "mlx5_core" else "put the mesh on another NIC"
    return Finding("timestamps", "warning", detail, fix)


def _interrupts(name: str, found: nics.Capabilities) -> Iterator[Finding]:
    """A driver that does not report its moderation is taken to have none."""
    or_hardware = f"; or {_USE_HARDWARE}" if found.clock else ""
    with contextlib.suppress(OSError):
        microseconds, is_adaptive = ethtool.moderation(name)
        if microseconds or is_adaptive:
            wait = "a time that varies" if is_adaptive else f"up to {microseconds} us"
            detail = f"{name} holds back receive interrupts for {wait}, which costs accuracy"
            fix = (
                f"ethtool -C {name} {'adaptive-rx off ' * is_adaptive}rx-usecs 0, which costs CPU under load"
            )
            yield Finding("interrupts", "warning", detail, fix + or_hardware)


def _gro(name: str) -> Iterator[Finding]:
    with contextlib.suppress(OSError):
        active = ethtool.active_features(name)
        if "rx-gro" in active and (merging := [each for each in _MERGING if each in active]):
            detail = f"{name} merges probes that arrive together, and they then share one timestamp"
            fix = f"ethtool -K {name} {' '.join(f'{each} off' for each in merging)}"
            yield Finding("UDP GRO", "warning", detail, fix)


def _interface(config: Config, name: str) -> Iterator[Finding]:
    try:
        found = nics.capabilities(name)
    except nics.NicError as failure:
        yield from_line("timestamps", "problem" if config.interfaces else "warning", str(failure))
        return
    uses_hardware = bool(found.clock) and config.timestamping != "software"
    if uses_hardware:
        yield _hardware(name, found)
    elif config.timestamping == "hardware":
        yield Finding("timestamps", "problem", found.reason, 'set `timestamping` to "auto" or "software"')
    else:
        yield _software(name, found)
    if not uses_hardware:
        yield from _interrupts(name, found)
    yield from _gro(name)


def check(config: Config, interfaces: list[str]) -> Iterator[Finding]:
    with contextlib.suppress(OSError):
        if _ALLOW_DATA.read_text().strip() == "0":
            detail = "the kernel withholds transmit timestamps from unprivileged programs"
            yield Finding("timestamps", "problem", detail, "sysctl -w net.core.tstamp_allow_data=1")
    if not interfaces:
        fix = "check the routes to the coordinators"
        yield Finding("timestamps", "unknown", "no interface leads to the mesh", fix)
    for name in interfaces:
        yield from _interface(config, name)
