"""The files outside /etc/huygens that make up the service, and which of them a configuration needs."""

import sys
from importlib.resources import files
from pathlib import Path

from huygens._config import Config

PREFIX = Path("/opt/huygens")
PACKAGE = Path("/usr/lib/huygens")
IS_PACKAGED = Path(sys.prefix) == PACKAGE  # then the Debian package owns the units and the command
UNITS = "huygens.service", "huygens-wait.service"
_SYSTEM = Path("/etc/systemd/system")
UDEV_RULES = Path("/etc/udev/rules.d/60-huygens.rules")
_STEER, _HARDWARE = _SYSTEM / "huygens.service.d/steer.conf", _SYSTEM / "huygens.service.d/hardware.conf"
_USUAL_SOCKET = Path("/run/chrony.huygens-100ms.sock")  # as chrony.conf, the drop-in, has it
CHRONY_UNITS = "chrony.service", "chronyd.service"  # Debian's, Red Hat's
_CHRONY = [_SYSTEM / f"{unit}.d/huygens.conf" for unit in CHRONY_UNITS]

UNIT_FILES = [_SYSTEM / unit for unit in UNITS]
SOURCES = {
    **{_SYSTEM / unit: unit for unit in UNITS},
    _STEER: "steer.conf",
    _HARDWARE: "hardware.conf",
    UDEV_RULES: "hardware.rules",
    **dict.fromkeys(_CHRONY, "chrony.conf"),
}


def _in_unit(path: Path) -> str:
    """Makes a path one word of a unit's command line."""
    escaped = "".join(f"\\x{ord(each):02x}" if each in '\\"' or each < " " else each for each in str(path))
    return '"' + escaped.replace("%", "%%").replace("$", "$$") + '"'


def chrony_drop_in() -> bytes | None:
    """The one that is installed now."""
    return next((path.read_bytes() for path in _CHRONY if path.exists()), None)


def needed(config: Config, mode: str, programs: Path) -> dict[Path, str]:
    """`mode` is the one in effect on this host."""
    paths = [] if IS_PACKAGED else list(UNIT_FILES)
    paths += {"steer": [_STEER], "chrony": _CHRONY}.get(mode, [])
    paths += [_HARDWARE, UDEV_RULES] if config.timestamping != "software" else []
    texts = {}
    for path in paths:
        text = files("huygensd.deploy").joinpath("systemd", SOURCES[path]).read_text()
        text = text.replace(_in_unit(_USUAL_SOCKET), _in_unit(config.refclock_socket))
        for program in ("huygensd\n", "huygens ") if programs != PREFIX / "bin" else ():
            text = text.replace(f"{PREFIX}/bin/{program}", _in_unit(programs / program[:-1]) + program[-1])
        texts[path] = text
    return texts
