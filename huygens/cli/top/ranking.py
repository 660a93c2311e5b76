"""Puts a mesh's hosts and paths in order, worst first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from huygens._incidents import Event, most_severe
from huygens._types import Delay, HostClock

_SEVERITY = "synced", "stopped", "starting", "holdover", "unsynced", "silent"
_NOTABLE_LOSS = 0.005  # less does not outrank a long delay


@dataclass(frozen=True)
class Row:
    """Delays and losses are those of the median path on a host's worst network.

    The median ranks a faulty host above its peers. One over all networks would hide a network that is down.
    """

    name: str
    state: str
    offset_ns: int | None
    error_ns: int | None
    bound_ns: int | None
    in_p99_ns: int | None
    out_p99_ns: int | None
    in_loss: float | None
    out_loss: float | None
    network: str | None
    incidents: list[str]  # their kinds, starting with the one that decides its health


@dataclass(frozen=True)
class Network:
    """The figures are those of its median path."""

    name: str
    p99_ns: int | None
    loss: float | None


@dataclass(frozen=True)
class Ranking:
    hosts: list[Row]
    delays: list[Delay]
    networks: list[Network]
    incidents: Sequence[Event] | None  # None if this host's view is stale

    def ends_of_worst(self, count: int) -> list[str]:
        """The hosts for a matrix. Most pairs of a large mesh are not probed, so it starts from paths."""
        chosen: dict[str, None] = {}
        for path in self.delays:
            if len(chosen.keys() | {path.src, path.dst}) <= count:
                chosen |= {path.src: None, path.dst: None}
            if len(chosen) == count:
                break
        return [host.name for host in self.hosts if host.name in chosen]


def _badness(loss: float | None, p99_ns: int | None) -> tuple[float, int]:
    return loss if loss and loss >= _NOTABLE_LOSS else 0.0, p99_ns or 0


def _typical(paths: list[Delay]) -> tuple[int | None, float | None]:
    delays = [each.p99_ns for each in paths if each.p99_ns is not None]
    return median_low(delays) if delays else None, median_low(each.loss for each in paths) if paths else None


def _row_badness(row: Row) -> tuple[int, tuple[float, int]]:
    severity = _SEVERITY.index(row.state) if row.state in _SEVERITY else len(_SEVERITY)
    return severity, max(_badness(row.in_loss, row.in_p99_ns), _badness(row.out_loss, row.out_p99_ns))


def _row(host: HostClock, network: str | None, paths: list[Delay], kinds: list[str]) -> Row:
    in_ns, in_loss = _typical([each for each in paths if each.dst == host.name])
    out_ns, out_loss = _typical([each for each in paths if each.src == host.name])
    clock = host.offset_ns, host.error_ns, host.bound_ns
    return Row(host.name, host.state, *clock, in_ns, out_ns, in_loss, out_loss, network, kinds)


def rank(clocks: list[HostClock], delays: list[Delay], incidents: Sequence[Event] | None = ()) -> Ranking:
    by_network = defaultdict(list)
    by_host: dict[str, dict[str, list[Delay]]] = defaultdict(lambda: defaultdict(list))
    for path in delays:
        by_network[path.network].append(path)
        for name in (path.src, path.dst):
            by_host[name][path.network].append(path)
    kinds: dict[str | None, list[str]] = defaultdict(list)
    for incident in [*most_severe(incidents or ()).values(), *(incidents or ())]:
        if incident.kind not in kinds[incident.host]:
            kinds[incident.host].append(incident.kind)
    rows = []
    for host in clocks:
        own = kinds[host.name]
        choices = [_row(host, network, paths, own) for network, paths in by_host[host.name].items()]
        rows.append(max(choices, key=_row_badness) if choices else _row(host, None, [], own))
    networks = [Network(name, *_typical(paths)) for name, paths in by_network.items()]
    return Ranking(
        sorted(rows, key=_row_badness, reverse=True),
        sorted(delays, key=lambda path: _badness(path.loss, path.p99_ns), reverse=True),
        sorted(networks, key=lambda network: _badness(network.loss, network.p99_ns), reverse=True),
        incidents,
    )
