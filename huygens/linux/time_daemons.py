"""Finds the running programs that steer the system clock."""

import contextlib
import re
from pathlib import Path
from typing import NamedTuple

# The usual systemd unit for each process name. The kernel truncates those names to 15 characters.
_UNITS = {
    "chronyd": "chronyd",
    "ntpd": "ntpd",
    "ntp-daemon": "ntpd-rs",
    "systemd-timesyn": "systemd-timesyncd",
    "phc2sys": "phc2sys",
    "ptp4l": "ptp4l",
    "sfptpd": "sfptpd",
    "statime": "statime",
}


class TimeDaemon(NamedTuple):
    name: str
    unit: str


def _steers(name: str, arguments: list[str]) -> bool:
    flags = "".join(each[1:] for each in arguments if re.fullmatch("-[A-Za-z0-9]+", each))
    if name == "chronyd":
        return "x" not in flags
    return "S" in flags if name == "ptp4l" else True  # on hardware stamps it steers only the NIC's clock


def running(proc: Path = Path("/proc")) -> list[TimeDaemon]:
    found = set()
    for process in proc.glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has just ended, or is hidden
            name = (process / "comm").read_text(errors="replace").strip()
            if name not in _UNITS:
                continue
            arguments = (process / "cmdline").read_text(errors="replace").split("\0")
            if arguments[0] and _steers(name, arguments[1:]):
                cgroup = (process / "cgroup").read_text()
                unit = re.search(r"/system\.slice/(?:\S+/)?([\w@.-]+)\.service$", cgroup, re.M)
                found.add(TimeDaemon(name.replace("timesyn", "timesyncd"), unit[1] if unit else _UNITS[name]))
    return sorted(found)
