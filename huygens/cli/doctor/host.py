"""The doctor's checks of this host: its clock, the daemon's rights, and other time daemons."""

import contextlib
import re
import socket
import struct
from functools import partial
from pathlib import Path

from huygens._config import Config
from huygens.cli.doctor.finding import Finding
from huygens.linux.run_dir import SOCKET, socket_path
from huygens.linux.time_daemons import TimeDaemon

CLOCK_SOURCES = Path("/sys/devices/system/clocksource/clocksource0")
_SLOW_SOURCES = "hpet", "acpi_pm", "jiffies", "refined-jiffies", "pit"
_CAPABILITIES = {"CAP_NET_ADMIN": 12, "CAP_SYS_TIME": 25}


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None


def clock_source(folder: Path = CLOCK_SOURCES) -> Finding:
    source = _read(folder / "current_clocksource")
    if source is None:
        return Finding("clock source", "unknown", f"{folder} cannot be read", "run this on the host itself")
    if source not in _SLOW_SOURCES:
        return Finding("clock source", "ok", source)
    available = (_read(folder / "available_clocksource") or "").split()
    fix = "`dmesg | grep -i tsc` says why the kernel gave up the TSC"
    if better := [each for each in available if each not in _SLOW_SOURCES]:
        fix = f"echo {better[0]} > {folder}/current_clocksource"
    return Finding("clock source", "warning", f"{source} is slow and coarse, which costs microseconds", fix)


def _daemon_capabilities(run_dir: str) -> int | None:
    with (
        contextlib.suppress(OSError),
        socket.socket(socket.AF_UNIX) as sock,
        socket_path(f"{run_dir}/{SOCKET}") as path,
    ):
        sock.settimeout(1)
        sock.connect(path)
        (pid,) = struct.unpack_from("=i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if match := re.search(r"^CapEff:\s*(\w+)", Path(f"/proc/{pid}/status").read_text(), re.M):
            return int(match[1], 16)
    return None


def rights(config: Config, run_dir: str, *, is_reference: bool) -> Finding:
    needed = ["CAP_SYS_TIME"] * (config.mode == "steer" and not is_reference)
    needed += ["CAP_NET_ADMIN"] * (config.timestamping != "software")
    finding, names = partial(Finding, "rights"), " and ".join(needed)
    if not needed:
        return finding("ok", "this configuration needs no capability")
    held = _daemon_capabilities(run_dir)
    if held is None:
        return finding("unknown", f"huygensd needs {names}", "start it, and run this again")
    if lacking := [each for each in needed if not held >> _CAPABILITIES[each] & 1]:
        detail = f"huygensd lacks {' and '.join(lacking)}"
        fix = "run `huygens install` again, as root, or grant that to the container"
        return finding("problem" if "CAP_SYS_TIME" in lacking else "warning", detail, fix)
    return finding("ok", f"huygensd has {names}")


def time_daemons(mode: str, daemons: list[TimeDaemon]) -> Finding:
    """`mode` is the one in effect."""
    names, stop = " and ".join(each.name for each in daemons), " ".join(each.unit for each in daemons)
    finding = partial(Finding, "time daemons")
    if mode == "steer" and daemons:
        fix = f'systemctl disable --now {stop} && systemctl reload huygens; or use mode "chrony"'
        return finding("problem", f"{names} would compete with huygensd for the system clock", fix)
    if mode == "chrony" and "chronyd" not in (each.name for each in daemons):
        return finding("warning", "no chronyd steers the system clock", "start chronyd, without -x")
    if len(daemons) > 1:
        return finding("warning", f"{names} both steer the system clock", f"keep one of: {stop}")
    program = names or ("huygensd" if mode == "steer" else "no known program")
    return finding("ok", f"{program} steers the system clock")
