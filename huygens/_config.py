"""The daemon's configuration file, checked key by key."""

import difflib
import ipaddress
import itertools
import re
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from huygens._errors import ConfigError
from huygens._files import parse_toml, read_text
from huygens._incidents import GROUP_PATTERN, LABEL_KEY
from huygens._keys import Key, read_keys
from huygens._types import NAME_PATTERN, NETWORK_PATTERN
from huygens._units import DAY, HOUR, MS, SECOND, US, format_duration, parse_duration_ns

DEFAULT_PATH = Path("/etc/huygens/huygens.toml")
DEFAULT_PORT = 4890
MAX_COORDINATORS = 4  # three, and one that is about to replace one of them
MAX_NETWORKS = 16
MAX_LABELS = 8
MODES = "observe", "chrony", "steer"
TIMESTAMPINGS = "software", "auto", "hardware"

Subnet = ipaddress.IPv4Network | ipaddress.IPv6Network


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Network(NamedTuple):
    subnet: Subnet
    dscp: int = 0


@dataclass(frozen=True)
class Config:
    path: Path
    coordinators: tuple[Endpoint, ...]
    key_file: Path
    name: str
    references: tuple[str, ...] | None = None
    listen: Endpoint = Endpoint("::", DEFAULT_PORT)  # noqa: RUF009 (a tuple)
    run_dir: Path = Path("/run/huygens")
    state_dir: Path = Path("/var/lib/huygens")
    forget_after_ns: int = 24 * HOUR
    networks: dict[str, Network] = field(default_factory=dict)
    labels: tuple[str, ...] = ()  # such as "rack=r12"
    timestamping: str = "software"
    interfaces: tuple[str, ...] = ()  # none: those that hold this host's addresses
    mode: str = "observe"
    step_threshold_ns: int = 100 * MS
    max_slew_ppm: float = 500
    max_offset_ns: int = 1000 * SECOND
    chrony_socket: Path = Path("/run/chrony.huygens.sock")  # chrony's AppArmor profile allows this pattern
    chrony_allowance_ns: int = 100 * MS
    max_drift_ppm: float = 15
    max_bound_ns: int | None = None
    reference_error_ns: int | None = None
    retention_ns: int = 1827 * DAY  # five years, with two leap days
    max_disk_percent: float | None = 20
    metrics_listen: Endpoint | None = Endpoint("127.0.0.1", 9890)  # noqa: RUF009
    metrics_histograms: str = "host"

    @property
    def subnets(self) -> dict[str, Subnet]:
        return {name: each.subnet for name, each in self.networks.items()}

    @property
    def refclock_socket(self) -> Path:
        """It is named for the allowance, so that a chronyd configured for another gets no samples."""
        size, unit = (MS, "ms") if self.chrony_allowance_ns % MS == 0 else (US, "us")
        stem, suffix = self.chrony_socket.stem, self.chrony_socket.suffix
        return self.chrony_socket.parent / f"{stem}-{self.chrony_allowance_ns // size}{unit}{suffix}"

    @property
    def refclock_delay(self) -> str:
        """In seconds. chronyd counts half of a delay as error."""
        return f"{2 * self.chrony_allowance_ns / SECOND:.6f}".rstrip("0").rstrip(".")

    @property
    def refclock_line(self) -> str:
        """What chrony.conf needs for mode "chrony"."""
        return f"refclock SOCK {self.refclock_socket} refid HUYG poll 2 delay {self.refclock_delay} prefer"

    def read_keys(self) -> tuple[Key, ...]:
        try:
            return read_keys(self.key_file)
        except ConfigError as error:
            raise ConfigError(f"{self.path}: `key_file`: {error}") from None


class _BadValue(Exception):
    """What is wrong with a value; the caller adds the file, the key and an example."""


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise _BadValue(f"{value!r} must be text in quotes")
    return value


def _name(value: object) -> str:
    if not re.search(NAME_PATTERN, _text(value)):
        raise _BadValue(f"{value!r} is not a host name: use up to 253 letters, digits and . _ -")
    return _text(value)


def _path(value: object) -> Path:
    if not _text(value) or "\0" in _text(value):
        raise _BadValue("is not a path")
    return Path(_text(value))


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None


def _endpoint(value: object, default_port: int = DEFAULT_PORT) -> Endpoint:
    text = _text(value).strip()
    if _address(text):
        return Endpoint(text, default_port)
    match = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,9}))?", text)
    host = (match[1] or match[2]) if match else ""
    is_name = re.search(NAME_PATTERN, host) and not re.fullmatch(r"[0-9.]+", host)
    if not match or not (_address(host) or is_name):
        raise _BadValue(f"{text!r} is not a host name or an address, with an optional :port")
    port = int(match[3] or default_port)
    if not 0 < port < 65536:
        raise _BadValue(f"port {port} is not from 1 to 65535")
    return Endpoint(host, port)


def _listen(value: object, default_port: int = DEFAULT_PORT) -> Endpoint:
    text = _text(value)
    host, port = _endpoint(f"[::]{text}" if re.fullmatch(":[0-9]+", text) else text, default_port)
    if not _address(host := "127.0.0.1" if host == "localhost" else host):
        raise _BadValue(f"{host!r} must be one of this host's addresses, not a name")
    return Endpoint(host, port)


def _metrics_listen(value: object) -> Endpoint | None:
    return None if value == "" else _listen(value, 9890)


def _list_of(item: Callable[[object], object], maximum: int) -> Callable[[object], object]:
    def parse(value: object) -> tuple[object, ...]:
        if not isinstance(value, list):
            raise _BadValue("must be a list in square brackets")
        if not 1 <= len(value) <= maximum:
            raise _BadValue(f"has {len(value)} entries, but takes 1 to {maximum}")
        items = tuple(map(item, value))
        if repeated := [entry for entry in items if items.count(entry) > 1]:
            raise _BadValue(f"lists {repeated[0]} twice")
        return items

    return parse


def _duration(min_ns: int, max_ns: int) -> Callable[[object], int]:
    def parse(value: object) -> int:
        ns = parse_duration_ns(value) if isinstance(value, str) else None
        if ns is None:
            raise _BadValue(f"{value!r} must be a number with a unit (ns, us, ms, s, m, h or d), in quotes")
        if not min_ns <= ns <= max_ns:
            raise _BadValue(f"{value!r} is not from {format_duration(min_ns)} to {format_duration(max_ns)}")
        return ns

    return parse


def _allowance(value: object) -> object:
    """In whole microseconds. By default chronyd uses no source that may be 3 s off."""
    ns = _duration(US, 2 * SECOND)(value)
    return ns - ns % US


def _number(minimum: float, maximum: float) -> Callable[[object], object]:
    def parse(value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not minimum <= value <= maximum:
            raise _BadValue(f"{value!r} must be a number from {minimum:g} to {maximum:g}, without quotes")
        return value

    return parse


def _one_of(choices: tuple[str, ...]) -> Callable[[object], object]:
    def parse(value: object) -> object:
        if value not in choices:
            raise _BadValue(f"{value!r} is not one of " + ", ".join(f'"{each}"' for each in choices))
        return value

    return parse


def _interface(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,14}", _text(value)):
        raise _BadValue(f"{value!r} is not an interface's name, as `ip link` shows it")
    return _text(value)


def _interfaces(value: object) -> object:
    return _list_of(_interface, MAX_NETWORKS)(value if isinstance(value, list) else [value])


def _network(name: str, value: object) -> Network:
    table = value if isinstance(value, dict) else {"subnet": value}
    if "subnet" not in table or table.keys() - {"subnet", "dscp"}:
        raise _BadValue(
            f'{name} takes a `subnet` and a `dscp`, as in {{ subnet = "10.9.0.0/16", dscp = 26 }}'
        )
    if type(dscp := table.get("dscp", 0)) is not int or not 0 <= dscp < 64:
        raise _BadValue(
            f"{name}: dscp {dscp!r} must be from 0 to 63, without quotes (a ToS byte is 4 times it)"
        )
    try:
        return Network(ipaddress.ip_network(_text(table["subnet"]), strict=False), dscp)
    except ValueError:
        raise _BadValue(f"{name} = {table['subnet']!r} is not a subnet") from None


def _labels(value: object) -> tuple[str, ...]:
    """The case of a name, and spaces around a value, must not split a group."""
    if not isinstance(value, dict) or len(value) > MAX_LABELS:
        raise _BadValue(f"must be a [labels] table of up to {MAX_LABELS} names")
    labels = {}
    for name, given in value.items():
        if name in _KEYS:
            raise _BadValue(f"holds `{name}`, which belongs above the first [table]")
        if not re.fullmatch(LABEL_KEY, key := name.lower().replace("-", "_")):
            raise _BadValue(f"{name!r} is not a label's name: use up to 32 letters, digits and _")
        if key in labels:
            raise _BadValue(f"has {key} twice")
        labels[key] = f"{key}={given if type(given) is int else _text(given).strip()}"
        if not re.search(GROUP_PATTERN, labels[key]):
            raise _BadValue(f"{name} = {given!r:.80} must be one line of 1 to 63 characters")
    return tuple(sorted(labels.values()))


def _networks(value: object) -> dict[str, Network]:
    if not isinstance(value, dict) or len(value) > MAX_NETWORKS:
        raise _BadValue(f"must be a [networks] table of up to {MAX_NETWORKS} names")
    networks = {}
    for name, given in value.items():
        if name in _KEYS:
            raise _BadValue(f"holds `{name}`, which belongs above the first [table]")
        if not re.search(NETWORK_PATTERN, name):
            raise _BadValue(f"{name!r} is not a network name: use up to 32 letters, digits and . _ -")
        networks[name] = _network(name, given)
    for (one, (first, _)), (other, (second, _)) in itertools.combinations(networks.items(), 2):
        if first.overlaps(second) and scope_of(first) == scope_of(second):
            raise _BadValue(f"{one} and {other} overlap, so an address could belong to either")
    return networks


def scope_of(subnet: Subnet) -> str | None:
    """The interface that a link-local subnet names after its %."""
    return getattr(subnet.network_address, "scope_id", None)


class _Setting(NamedTuple):
    attribute: str
    parse: Callable[[object], object]
    example: str


_CENTURY_NS = 36500 * DAY
_KEYS = {
    "coordinators": _Setting(
        "coordinators", _list_of(_endpoint, MAX_COORDINATORS), '["gpu-001", "10.1.0.2:4890"]'
    ),
    "key_file": _Setting("key_file", _path, '"/etc/huygens/key"'),
    "name": _Setting("name", _name, '"gpu-017"'),
    "references": _Setting("references", _list_of(_name, 16), '["gpu-001"]'),
    "listen": _Setting("listen", _listen, '"[::]:4890"'),
    "run_dir": _Setting("run_dir", _path, '"/run/huygens"'),
    "state_dir": _Setting("state_dir", _path, '"/var/lib/huygens"'),
    "forget_after": _Setting("forget_after_ns", _duration(SECOND, 3650 * DAY), '"24h"'),
    "networks": _Setting("networks", _networks, '{ rail0 = "10.8.0.0/16" }'),
    "labels": _Setting("labels", _labels, '{ rack = "r12" }'),
    "timestamping": _Setting("timestamping", _one_of(TIMESTAMPINGS), '"software"'),
    "interface": _Setting("interfaces", _interfaces, '"eth0"'),
    "clock.mode": _Setting("mode", _one_of(MODES), '"observe"'),
    "clock.step_threshold": _Setting("step_threshold_ns", _duration(MS, _CENTURY_NS), '"100ms"'),
    "clock.max_slew_ppm": _Setting("max_slew_ppm", _number(1, 50_000), "500"),
    "clock.max_offset": _Setting("max_offset_ns", _duration(MS, _CENTURY_NS), '"1000s"'),
    "clock.chrony_socket": _Setting("chrony_socket", _path, '"/run/chrony.huygens.sock"'),
    "clock.chrony_allowance": _Setting("chrony_allowance_ns", _allowance, '"100ms"'),
    "clock.max_drift_ppm": _Setting("max_drift_ppm", _number(0.1, 1000), "15"),
    "clock.max_bound": _Setting("max_bound_ns", _duration(US, 60 * SECOND), '"1ms"'),
    "clock.reference_error": _Setting("reference_error_ns", _duration(0, 60 * SECOND), '"2us"'),
    "history.retention": _Setting("retention_ns", _duration(0, _CENTURY_NS), '"1827d"'),
    "history.max_disk_percent": _Setting("max_disk_percent", _number(1, 95), "20"),
    "metrics.listen": _Setting("metrics_listen", _metrics_listen, '"127.0.0.1:9890"'),
    "metrics.histograms": _Setting("metrics_histograms", _one_of(("host", "path")), '"host"'),
}
_TABLES = ("clock", "history", "metrics")


def _example(key: str) -> str:
    table, _, leaf = key.rpartition(".")
    return f"`{leaf} = {_KEYS[key].example}`" + (f" under [{table}]" if table else "")


def _flatten(document: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in document.items():
        if key in _TABLES and isinstance(value, dict):
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        else:
            yield key, value


def _unknown(key: str, value: object) -> str:
    if key in _TABLES:
        return f"`{key}` must be a table. Write [{key}] on a line of its own, with its keys below."
    if isinstance(value, dict):
        table = difflib.get_close_matches(key.lower(), [*_TABLES, "networks", "labels"], n=1, cutoff=0)[0]
        return f"unknown table {key!r}. Did you mean [{table}]?"

    def similarity(known: str) -> tuple[float, float]:
        typed = key.lower()
        leaves = difflib.SequenceMatcher(None, typed.rpartition(".")[2][:80], known.rpartition(".")[2])
        return leaves.ratio(), difflib.SequenceMatcher(None, typed[:80], known).ratio()

    nearest = max(_KEYS, key=similarity)
    place = " above the first [table]" if "." in key and "." not in nearest else ""
    return f"unknown key {key!r}. Did you mean {_example(nearest)}{place}?"


def changed_keys(old: Config, new: Config) -> list[str]:
    return [
        key for key, each in _KEYS.items() if getattr(old, each.attribute) != getattr(new, each.attribute)
    ]


def load_config(path: Path, default_name: str | None = None) -> Config:
    """Reads and checks a file. One ConfigError lists every error in it."""
    hint = f"Create it with two lines: {_example('coordinators')} and {_example('key_file')}."
    given = dict(_flatten(parse_toml(read_text(path, hint), path)))
    given.setdefault("name", default_name or socket.gethostname())
    values: dict[str, Any] = {}
    errors = []
    for key, value in given.items():
        if key not in _KEYS:
            errors.append(_unknown(key, value))
            continue
        try:
            parsed = _KEYS[key].parse(value)
        except _BadValue as error:
            errors.append(f"`{key}`: {error}. For example: {_example(key)}.")
        else:
            values[_KEYS[key].attribute] = (
                path.absolute().parent / parsed if isinstance(parsed, Path) else parsed
            )
    for key in ("coordinators", "key_file"):
        if key not in given and not any(_example(key) in error for error in errors):
            errors.append(f"`{key}` is missing. Add {_example(key)} at the top.")
    if given.get("timestamping") == "hardware" and "interface" not in given:
        errors.append(f'`timestamping`: "hardware" needs {_example("interface")}. Add that, or use "auto".')
    if errors:
        raise ConfigError("\n".join(f"{path}: {error}" for error in errors[:20]))
    if "history.retention" in given:  # the default disk limit must not shorten an explicit retention
        values.setdefault("max_disk_percent", None)
    return Config(path, **values)
