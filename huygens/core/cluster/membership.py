"""The members of the mesh, as one coordinator knows them, and who probes whom."""

import ipaddress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from huygens.core.arrays import Ints
from huygens.core.cluster.neighbours import MIX, Sites, site_neighbours
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import (
    MAX_NEIGHBOURS,
    Goodbye,
    Member,
    Report,
    SolutionId,
    digest,
    encode,
    host_id,
)
from huygens.core.references.history import ReferenceHistory
from huygens.core.settings import Settings

_LOW_62 = (1 << 62) - 1


SavedMembers = tuple[tuple[Member, int], ...]  # each with how long it had been silent


@dataclass(slots=True)
class MemberState:
    member: Member
    id: int
    digest: int
    seen_ns: int
    report: Report | None = None
    started_ns: int = 0  # when its present daemon first reported
    paths: bytes = b""  # from the last report that had them
    paths_ns: int = 0
    solution_id: SolutionId | None = None
    served: SolutionId | None = None  # the last solution that this coordinator made for it
    history: ReferenceHistory | None = None  # if it is a reference
    challenged_ns: int | None = None  # when another host last reported under its name
    contested_ns: int | None = None  # when the two last did so in turn, and so were surely two
    route: Route | None = None  # of its last direct report
    relay: Route | None = None  # if its last report came through another host
    departed: bool = False
    rebooted_ns: int | None = None  # until the leader has reported it
    neighbours: tuple[Member, ...] = ()
    neighbours_digest: int = 0
    neighbours_key: int = 0  # changes with what `neighbours` is built from

    def is_fresh(self, now_ns: int) -> bool:
        return self.report is not None and not self.departed and now_ns - self.seen_ns < CLUSTER.fresh_ns

    def may_be_reference(self, now_ns: int) -> bool:
        """A daemon takes some seconds to learn that it is one, and to measure its system clock."""
        is_settled = self.is_fresh(now_ns) and now_ns - self.started_ns > CLUSTER.live_ns
        return not (is_settled and self.report and not self.report.reference)

    def is_contested(self) -> bool:
        return self.contested_ns is not None and self.seen_ns - self.contested_ns < CLUSTER.fresh_ns

    def is_sender(self, route: Route, report: Report) -> bool:
        """Whether a report is this host's. A clone has its name, its boot id, and perhaps its memory too."""
        last, member = self.report, report.member
        if last and last.instance == report.instance and (last.epoch == report.epoch or route == self.route):
            return True
        ours, theirs = set(self.member.addresses), set(member.addresses)
        if member.port != self.member.port or (ours and theirs and not ours & theirs):
            return False
        # Behind NAT two hosts can have one address.
        return report.relayed or self.route in (None, route) or any(ip == route.remote for _, ip in theirs)


def _place(member: Member) -> bytes:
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


class Membership:
    def __init__(self, now_ns: int, remembered: SavedMembers, settings: Settings) -> None:
        self.entries: dict[str, MemberState] = {}
        self.digest, self._settings = 0, settings
        self.references = settings.references  # as this host's configuration now has them
        self.sites, self._sites_assigned = Sites(), 0
        self.changes = 0  # to who the members are, or where
        self._live: set[str] = set()
        self._hosts_on: dict[str, list[str]] = {}  # by network, until the members change
        self._changed = True
        for member, silent_ns in remembered[: CLUSTER.max_hosts]:
            self._add(member, now_ns - silent_ns)

    def saved(self, now_ns: int) -> SavedMembers:
        return tuple((each.member, max(now_ns - each.seen_ns, 0)) for each in self.entries.values())

    def _add(self, member: Member, seen_ns: int) -> MemberState:
        entry = self.entries[member.name] = MemberState(
            member, host_id(member.name), digest(encode(member)), seen_ns
        )
        self._note_change()
        return entry

    def _note_change(self) -> None:
        self._changed, self.changes, self._hosts_on = True, self.changes + 1, {}

    def hosts_on(self, network: str) -> list[str]:
        if network not in self._hosts_on:
            self._hosts_on[network] = [
                name for name, entry in self.entries.items() if network in dict(entry.member.addresses)
            ]
        return self._hosts_on[network]

    def holder(self, now_ns: int, route: Route, report: Report) -> MemberState | None:
        """Another host with the reporter's name, which it keeps for as long as it reports.

        Coordinators may have heard the two in different orders. All end up with the one that is synced.
        """
        entry = self.entries.get(report.member.name)
        if not entry or entry.is_sender(route, report):
            return None
        challenged_ns = entry.challenged_ns
        if challenged_ns is not None and now_ns - CLUSTER.fresh_ns < challenged_ns < entry.seen_ns:
            entry.contested_ns = now_ns
        entry.challenged_ns = now_ns
        if not entry.is_contested():
            return entry if not entry.departed and now_ns - entry.seen_ns < CLUSTER.fresh_ns else None
        is_outranked = report.synced and entry.is_fresh(now_ns) and entry.report and not entry.report.synced
        return entry if now_ns - entry.seen_ns < CLUSTER.name_reserved_ns and not is_outranked else None

    def admit(self, now_ns: int, route: Route, report: Report) -> MemberState | None:
        """None if the mesh is full."""
        entry = self.entries.get(report.member.name)
        if not entry:
            if len(self.entries) >= CLUSTER.max_hosts:
                return None
            entry = self._add(report.member, now_ns)
        elif entry.member != report.member:
            if entry.member.boot_id != report.member.boot_id:
                entry.rebooted_ns = now_ns
            if entry.member.addresses != report.member.addresses:
                self.sites.forget(entry.id)
            entry.member, entry.digest = report.member, digest(encode(report.member))
            self._note_change()
        if not report.relayed:
            entry.route = route
        last = entry.report
        if last and last.instance == report.instance and entry.challenged_ns != now_ns:
            overtaken = 0 < last.raw_ns - report.raw_ns < CLUSTER.fresh_ns and last.epoch == report.epoch
            if entry.departed or overtaken or (last.raw_ns == report.raw_ns and last.relayed):
                return entry
        else:
            entry.started_ns = now_ns
        entry.report, entry.seen_ns, entry.departed = report, now_ns, False
        if report.paths:
            entry.paths, entry.paths_ns = report.paths, now_ns
        if report.reference:
            entry.history = entry.history or ReferenceHistory(self._settings.max_drift)
            entry.history.add(now_ns, report.epoch, report.reference, report.solution_id)
        entry.relay = route if report.relayed else None
        # A host that has rebooted is still one of those that the last solution counted.
        entry.solution_id = report.solution_id or entry.solution_id
        return entry

    def may_be_reference(self, now_ns: int, name: str) -> bool:
        """A running host's own report counts, since it may have been given a newer list."""
        entry, is_listed = self.entries.get(name), self.references is None or name in self.references
        return bool(entry and (is_listed or entry.is_fresh(now_ns)) and entry.may_be_reference(now_ns))

    def mark_stopped(self, goodbye: Goodbye) -> None:
        entry = self.entries.get(goodbye.name)
        if entry and entry.report and entry.report.instance == goodbye.instance:
            entry.departed, entry.solution_id = True, goodbye.solution_id

    def forget(self, name: str) -> None:
        if entry := self.entries.pop(name, None):
            self.sites.forget(entry.id)
            self._note_change()

    def forget_silent(self, now_ns: int, after_ns: int) -> list[str]:
        after_ns = max(after_ns, CLUSTER.fresh_ns)
        forgotten = [name for name, entry in self.entries.items() if now_ns - entry.seen_ns > after_ns]
        for name in forgotten:
            self.forget(name)
        return forgotten

    def assign_neighbours(self, now_ns: int) -> None:
        """Only if the members or the sites have changed."""
        live = {name for name, entry in self.entries.items() if now_ns - entry.seen_ns < CLUSTER.live_ns}
        if self._changed or live != self._live or self._sites_assigned != self.sites.changes:
            self._changed, self._live, self._sites_assigned = False, live, self.sites.changes
            self._assign_neighbours()

    def _rows(self, entries: list[MemberState]) -> Ints:
        ids = [entry.id for entry in entries]
        sites, by_address = self.sites.labels(ids), np.arange(len(ids))
        if len(np.unique(sites)) > 1:
            by_address = np.array(sorted(by_address, key=lambda index: _place(entries[index].member)))
        return site_neighbours(ids, sites, by_address, self._settings.method.rings)

    def _assign_neighbours(self) -> None:
        """Silent members stay probed. Rings over the live ones alone keep those connected regardless.

        Some host of a large mesh is always coming or going, so only the lists that change are built again.
        """
        everyone = list(self.entries.values())
        digests = np.array([*(entry.digest for entry in everyone), 0], np.uint64)  # the last is nobody's
        is_live = np.array([name in self._live for name in self.entries], bool)
        self.digest = sum(entry.id for entry in everyone) & _LOW_62
        live, places = np.flatnonzero(is_live), is_live.cumsum() - 1
        rows = live_rows = self._rows(everyone)
        if not is_live.all():
            live_rows = np.append(live, -1)[self._rows([everyone[index] for index in live])]
        marks = _marks(digests[rows])
        live_marks = marks.copy()
        live_marks[live] = _marks(digests[live_rows])
        keys = zip(everyone, (marks + 2 * live_marks).tolist(), strict=True)
        for index, (entry, neighbours_key) in enumerate(keys):
            if entry.neighbours_key != neighbours_key:
                row = rows[index].tolist() + (live_rows[places[index]].tolist() if is_live[index] else [])
                neighbours = [everyone[each] for each in dict.fromkeys(row) if each >= 0][:MAX_NEIGHBOURS]
                entry.neighbours_key = neighbours_key
                entry.neighbours = tuple([each.member for each in neighbours])
                entry.neighbours_digest = sum([each.digest for each in neighbours]) & _LOW_62
