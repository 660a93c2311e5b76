"""The files outside /etc/huygens that make up the service, and which of them a configuration needs."""

from importlib.resources import files
from pathlib import Path

from huygens._config import Config

PREFIX = Path("/opt/huygens")
UNITS = "huygens.service", "huygens-wait.service"
_SYSTEM = Path("/etc/systemd/system")
UDEV_RULES = Path("/etc/udev/rules.d/60-huygens.rules")
_STEER, _HARDWARE = _SYSTEM / "huygens.service.d/steer.conf", _SYSTEM / "huygens.service.d/hardware.conf"
_CHRONY = [
    _SYSTEM / f"{unit}.service.d/huygens.conf" for unit in ("chrony", "chronyd")
]  # Debian's, Red Hat's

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


def needed(config: Config, mode: str, programs: Path) -> dict[Path, str]:
    """`mode` is the one in force on this host."""
    paths = [_SYSTEM / unit for unit in UNITS]
    paths += {"steer": [_STEER], "chrony": _CHRONY}.get(mode, [])
    paths += [_HARDWARE, UDEV_RULES] if config.timestamping != "software" else []
    texts = {}
    for path in paths:
        text = files("huygensd.deploy").joinpath("systemd", SOURCES[path]).read_text()
        text = text.replace(_in_unit(Config.chrony_socket), _in_unit(config.chrony_socket))
        for program in ("huygensd\n", "huygens ") if programs != PREFIX / "bin" else ():
            text = text.replace(f"{PREFIX}/bin/{program}", _in_unit(programs / program[:-1]) + program[-1])
        texts[path] = text
    return texts
