"""Puts a mesh's hosts and paths in order, worst first."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median_low

from huygens._fabric import FabricLink
from huygens._incidents import FABRIC_KINDS, Event, Kind, most_severe
from huygens._types import Delay, HostClock
from huygens.cli.fabric.cables import Cable, cables_of

SHARED_KINDS = *FABRIC_KINDS, Kind.GROUP_DOWN  # each is one fault on the paths of many hosts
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
    affected_by: str | None = None  # the kind of a fabric's or a group's incident that lists it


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
    links: Sequence[FabricLink] | None = None  # None if the daemon cannot tell

    @cached_property
    def cables(self) -> list[Cable]:
        return cables_of(self.links or ())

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


def _worst_row(host: HostClock, paths: list[Delay], kinds: list[str]) -> Row:
    by_network = defaultdict(list)
    for path in paths:
        by_network[path.network].append(path)
    choices = [_row(host, network, own, kinds) for network, own in by_network.items()]
    return max(choices, key=_row_badness) if choices else _row(host, None, [], kinds)


def _kinds(incidents: Sequence[Event]) -> dict[str | None, list[str]]:
    """By host. A symptom is left out, unless it decides the host's health."""
    kinds: dict[str | None, list[str]] = defaultdict(list)
    for incident in [*most_severe(incidents).values(), *(each for each in incidents if not each.parent)]:
        if incident.kind not in kinds[incident.host]:
            kinds[incident.host].append(incident.kind)
    return kinds


def _affected(clocks: list[HostClock], incidents: Sequence[Event]) -> dict[str, dict[str | None, str]]:
    """For each host, the kind of the shared incident that lists it on each network. None is every network."""
    affected: dict[str, dict[str | None, str]] = defaultdict(dict)
    for incident in (each for each in incidents if each.kind in SHARED_KINDS):
        names = incident.hosts or []
        if incident.kind in FABRIC_KINDS and incident.evidence.get("count", 0) > len(names):
            names = [host.name for host in clocks]  # the list was truncated, so any host may belong in it
        for name in names:
            affected[name].setdefault(incident.network, incident.kind)
    return affected


def _rows(clocks: list[HostClock], delays: list[Delay], incidents: Sequence[Event]) -> list[Row]:
    """A path that a shared incident explains counts only against a host with a fault of its own."""
    kinds, affected = _kinds(incidents), _affected(clocks, incidents)
    at_fault = {each.host for each in incidents if each.kind in (Kind.HOST_DEGRADED, Kind.HOST_CONGESTED)}
    paths, counted = defaultdict(list), defaultdict(list)
    for path in delays:
        ends = path.src, path.dst
        is_explained = any(name in affected and affected[name].keys() & {None, path.network} for name in ends)
        for name in ends:
            paths[name].append(path)
            if name in at_fault or not is_explained:
                counted[name].append(path)
    rows = []
    for host in clocks:
        row = ranked = _worst_row(host, paths[host.name], kinds[host.name])
        if len(counted[host.name]) < len(paths[host.name]):
            ranked = _worst_row(host, counted[host.name], [])
            row = replace(row, affected_by=next(iter(affected[host.name].values()), None))
        rows.append((_row_badness(ranked), row))
    return [row for _, row in sorted(rows, key=lambda each: each[0], reverse=True)]


def rank(
    clocks: list[HostClock],
    delays: list[Delay],
    incidents: Sequence[Event] | None = (),
    links: Sequence[FabricLink] | None = None,
) -> Ranking:
    by_network = defaultdict(list)
    for path in delays:
        by_network[path.network].append(path)
    networks = [Network(name, *_typical(paths)) for name, paths in by_network.items()]
    return Ranking(
        _rows(clocks, delays, incidents or ()),
        sorted(delays, key=lambda path: _badness(path.loss, path.p99_ns), reverse=True),
        sorted(networks, key=lambda network: _badness(network.loss, network.p99_ns), reverse=True),
        incidents,
        links,
    )
