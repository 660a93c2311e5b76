"""Gives each member its neighbours: those on the rings that NAT allows, and a few for other needs."""

import ipaddress
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from huygens.core.arrays import Ints
from huygens.core.cluster.membership import Membership, MemberState
from huygens.core.cluster.neighbours import MIX, ring_neighbours, site_neighbours
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.messages import MAX_NEIGHBOURS, Member
from huygens.core.settings import Settings

_LOW_62 = (1 << 62) - 1

_Pairs = Iterator[tuple[int, int]]  # of indexes: a host, and one more neighbour for it


def _address_order(member: Member) -> bytes:
    """Orders hosts by address."""
    try:
        return ipaddress.ip_address(member.addresses[0][1]).packed
    except (IndexError, ValueError):
        return b""


def _marks(digests: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One number for each row, which depends on its order too."""
    marks = np.zeros(len(digests), np.uint64)
    for column in digests.T:
        marks = marks * MIX + column
    return marks


def _shared_subnets(everyone: list[MemberState]) -> set[tuple[int, ...]]:
    """The hosts on each. An address that several have, such as a container bridge's, does not count."""
    holders, hosts = Counter(chain.from_iterable(each.member.subnets for each in everyone)), defaultdict(list)
    for index, entry in enumerate(everyone if holders else ()):
        for address in entry.member.subnets:
            if holders[address] == 1:
                hosts[address[0]].append(index)
    return {tuple(each) for each in hosts.values() if len(each) > 1}


def _within_subnets(everyone: list[MemberState], subnets: set[tuple[int, ...]], rows: Ints) -> _Pairs:
    """A host is probed on a subnet only by its neighbours, so it needs two there."""
    for hosts in sorted(subnets):
        if len(hosts) < CLUSTER.common_subnet_share * len(everyone):
            on_it, beside = set(hosts), ring_neighbours([everyone[each].id for each in hosts], 1)
            for host, row, places in zip(hosts, rows[list(hosts)].tolist(), beside.tolist(), strict=True):
                if len(on_it.intersection(row)) < len(places):
                    yield from chain.from_iterable(((host, hosts[at]), (hosts[at], host)) for at in places)


def _observing_silent(everyone: list[MemberState], is_live: NDArray[np.bool_], rows: Ints) -> _Pairs:
    """A silent host whose neighbours have gone too could never be declared down."""
    if is_live.all() or not is_live.any():
        return
    live = sorted(np.flatnonzero(is_live).tolist(), key=lambda index: everyone[index].id)
    for host in np.flatnonzero(~is_live).tolist():
        observers = {each for each in rows[host].tolist() if each >= 0 and is_live[each]}
        if len(observers) < CLUSTER.min_running_neighbours and not everyone[host].departed:
            for step in range(CLUSTER.min_running_neighbours):
                other = live[(everyone[host].id + step) % len(live)]
                yield from ((host, other), (other, host))


class Assignment:
    def __init__(self, membership: Membership, settings: Settings) -> None:
        self._membership, self._settings = membership, settings
        self._inputs: object = None
        self._assigned_ns: int | None = None

    def update(self, now_ns: int) -> None:
        """Only if the members or the sites have changed."""
        membership, entries = self._membership, self._membership.entries
        wait_ns = min(len(entries) * CLUSTER.assign_per_host_ns, CLUSTER.live_ns)
        if self._assigned_ns and 0 <= now_ns - self._assigned_ns < wait_ns:
            return
        live_ns = now_ns - membership.interval.scaled(CLUSTER.live_ns)
        is_live = [each.seen_ns > live_ns for each in entries.values()]
        inputs = membership.changes, membership.sites.changes, len(membership.split_by_nat), is_live
        if inputs != self._inputs:
            self._inputs, self._assigned_ns = inputs, now_ns
            self._assign(list(entries.values()), np.array(is_live, bool))

    def _nat_sites(self, everyone: list[MemberState]) -> list[list[int]]:
        """The hosts behind each NAT that keeps some pair apart, the most first."""
        entries, sites = self._membership.entries, defaultdict(list)
        beyond_nat = {
            entries[name].member.nat_ip for pair in self._membership.split_by_nat for name in pair
        } - {None}
        for index, entry in enumerate(everyone if beyond_nat else ()):
            if entry.member.nat_ip in beyond_nat:
                sites[entry.member.nat_ip].append(index)
        return sorted(sites.values(), key=len, reverse=True)

    def _rows(self, entries: list[MemberState], rings: int) -> Ints:
        ids = np.array([entry.id for entry in entries], np.int64)
        sites, by_address = self._membership.sites.labels(ids), np.arange(len(ids))
        for number, hosts in enumerate(self._nat_sites(entries), 1):
            if len(hosts) > 1:
                sites[hosts] = -number
        if len(np.unique(sites)) > 1:
            by_address = np.array(sorted(by_address, key=lambda index: _address_order(entries[index].member)))
        return site_neighbours(ids, sites, by_address, rings)

    def _through_nat(self, everyone: list[MemberState], is_live: NDArray[np.bool_]) -> _Pairs:
        """This coordinator may be the only host that every site can reach."""
        if (entry := self._membership.entries.get(self._settings.name)) and self._membership.split_by_nat:
            own = next(index for index, each in enumerate(everyone) if each is entry)
            sites = (
                [each for each in hosts if is_live[each] and each != own]
                for hosts in self._nat_sites(everyone)
            )
            chosen = [each for hosts in sites for each in hosts[: CLUSTER.nat_links]]
            yield from ((each, own) for each in chosen[: CLUSTER.max_nat_links])

    def _assign(self, everyone: list[MemberState], is_live: NDArray[np.bool_]) -> None:
        """Silent members stay probed. Rings over the live ones alone keep those connected regardless.

        Some host of a large mesh is always coming or going, so only the lists that change are built again.
        """
        self._membership.digest = sum(entry.id for entry in everyone) & _LOW_62
        digests = np.array([*(entry.digest for entry in everyone), 0], np.uint64)  # the last is nobody's
        live, places = np.flatnonzero(is_live), is_live.cumsum() - 1
        subnets = _shared_subnets(everyone) if self._settings.probes_subnets else set()
        # One ring gives way to the links on secondary networks, if most hosts have some.
        rings = self._settings.method.rings
        rings -= rings > 2 and 2 * len(set().union(*subnets)) > len(everyone)
        rows = live_rows = self._rows(everyone, rings)
        if not is_live.all():
            live_rows = np.append(live, -1)[self._rows([everyone[index] for index in live], rings)]
        marks = _marks(digests[rows])
        live_marks = marks.copy()
        live_marks[live] = _marks(digests[live_rows])
        extras = _capped(
            self._through_nat(everyone, is_live),
            _within_subnets(everyone, subnets, rows),
            _observing_silent(everyone, is_live, rows),
        )
        split_by_nat: dict[str, set[str]] = defaultdict(set)
        for pair in self._membership.split_by_nat:
            for name in pair:
                split_by_nat[name] |= pair
        for index, (entry, key) in enumerate(zip(everyone, (marks + 2 * live_marks).tolist(), strict=True)):
            extra, beyond_nat = extras.get(index, []), split_by_nat.get(entry.member.name, ())
            if entry.neighbours_key != (
                key := key + sum(everyone[each].digest for each in extra) + len(beyond_nat)
            ):
                row = (
                    rows[index].tolist()
                    + (live_rows[places[index]].tolist() if is_live[index] else [])
                    + extra
                )
                wanted = (everyone[each] for each in dict.fromkeys(row) if each >= 0)
                neighbours = [each for each in wanted if each.member.name not in beyond_nat][:MAX_NEIGHBOURS]
                entry.neighbours_key = key
                entry.neighbours = tuple([each.member for each in neighbours])
                entry.neighbours_digest = sum([each.digest for each in neighbours]) & _LOW_62


def _capped(*needs: _Pairs) -> dict[int, list[int]]:
    extras = defaultdict(list)
    for pairs in needs:
        counts = Counter[int]()
        for host, other in dict.fromkeys(pairs):
            counts[host] += 1
            if counts[host] <= CLUSTER.max_extra_neighbours:
                extras[host].append(other)
    return extras
