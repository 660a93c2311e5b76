"""The members of the mesh, as one coordinator knows them, and who probes whom."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from huygens._units import MS, SECOND
from huygens.core.address import Route
from huygens.core.messages import Goodbye, Member, Report, Standing, digest, encode, host_id
from huygens.core.method import RINGS

MAX_HOSTS = 20_000
FRESH_NS = 2500 * MS
_LIVE_NS = 10 * SECOND
_LOW_62 = (1 << 62) - 1


@dataclass(slots=True)
class Entry:
    member: Member
    id: int
    digest: int
    seen_ns: int
    report: Report | None = None
    paths: bytes = b""  # from the last report that had them
    paths_ns: int = 0
    standing: Standing | None = None
    route: Route | None = None  # of its last direct report
    relay: Route | None = None  # if its last report came through another host
    departed: bool = False
    rebooted_ns: int | None = None  # until the judge has told of it
    neighbours: tuple[Member, ...] = ()
    neighbours_digest: int = 0

    def is_fresh(self, now_ns: int) -> bool:
        return self.report is not None and not self.departed and now_ns - self.seen_ns < FRESH_NS


def ring_neighbours(ids: list[int], rings: int = RINGS) -> list[list[int]]:
    """Each host's neighbours, as indexes: those beside it on hash rings, so a join moves few edges."""
    count = len(ids)
    if count <= 2 * rings + 1:
        return [[other for other in range(count) if other != index] for index in range(count)]
    columns = []
    places = np.array(ids, np.uint64)
    for _ in range(rings):
        # One round of a multiply-and-shift hash reshuffles the hosts for the next ring.
        places = (places ^ (places >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        order = places.argsort()
        for side in (1, -1):
            column = np.empty(count, np.int64)
            column[order] = np.roll(order, side)
            columns.append(column)
    rows: list[list[int]] = np.column_stack(columns).tolist()
    return rows


class Roster:
    def __init__(self, now_ns: int, remembered: Sequence[tuple[Member, int]], rings: int) -> None:
        """`remembered` holds members from before a restart, each with how long it had been silent."""
        self.entries: dict[str, Entry] = {}
        self.digest, self._rings = 0, rings
        self.changes = 0  # to who the members are, or where
        self._live: set[str] = set()
        self._changed = True
        for member, silent_ns in remembered[:MAX_HOSTS]:
            self._add(member, now_ns - silent_ns)

    def _add(self, member: Member, seen_ns: int) -> Entry:
        entry = self.entries[member.name] = Entry(
            member, host_id(member.name), digest(encode(member)), seen_ns
        )
        self._note_change()
        return entry

    def _note_change(self) -> None:
        self._changed, self.changes = True, self.changes + 1

    def holder(self, now_ns: int, report: Report) -> Entry | None:
        """Another running host with the reporter's name. It keeps the name for as long as it reports."""
        entry, member = self.entries.get(report.member.name), report.member
        if (
            not entry
            or not entry.report
            or entry.report.instance == report.instance
            or not entry.is_fresh(now_ns)
        ):
            return None
        restarted = member.port == entry.member.port and set(member.addresses) & set(entry.member.addresses)
        return None if restarted else entry

    def admit(self, now_ns: int, route: Route, report: Report) -> Entry | None:
        """None if the roster is full."""
        entry = self.entries.get(report.member.name)
        if not entry:
            if len(self.entries) >= MAX_HOSTS:
                return None
            entry = self._add(report.member, now_ns)
        elif entry.member != report.member:
            if entry.member.boot_id != report.member.boot_id:
                entry.rebooted_ns = now_ns
            entry.member, entry.digest = report.member, digest(encode(report.member))
            self._note_change()
        if not report.relayed:
            entry.route = route
        last = entry.report
        if last and last.instance == report.instance:
            overtaken = 0 < last.raw_ns - report.raw_ns < FRESH_NS and last.epoch == report.epoch
            if entry.departed or overtaken or (last.raw_ns == report.raw_ns and last.relayed):
                return entry
        entry.report, entry.seen_ns, entry.departed = report, now_ns, False
        if report.paths:
            entry.paths, entry.paths_ns = report.paths, now_ns
        entry.relay = route if report.relayed else None
        # A host that has rebooted is still one of those that the last solution counted.
        entry.standing = report.standing or entry.standing
        return entry

    def see_off(self, goodbye: Goodbye) -> None:
        entry = self.entries.get(goodbye.name)
        if entry and entry.report and entry.report.instance == goodbye.instance:
            entry.departed, entry.standing = True, goodbye.standing

    def forget(self, name: str) -> None:
        if self.entries.pop(name, None):
            self._note_change()

    def refresh(self, now_ns: int, forget_after_ns: int) -> list[str]:
        """Forgets those long silent, whom it returns, and deals out neighbours again if need be."""
        forget_after_ns = max(forget_after_ns, FRESH_NS)
        forgotten = [name for name, entry in self.entries.items() if now_ns - entry.seen_ns > forget_after_ns]
        for name in forgotten:
            self.forget(name)
        live = {name for name, entry in self.entries.items() if now_ns - entry.seen_ns < _LIVE_NS}
        if self._changed or live != self._live:
            self._changed, self._live = False, live
            self._deal()
        return forgotten

    def _deal(self) -> None:
        """Silent members stay probed. Rings over the live ones alone keep those connected regardless."""
        everyone = list(self.entries.values())
        self.digest = sum(entry.id for entry in everyone) & _LOW_62
        live = [entry for entry in everyone if entry.member.name in self._live]
        chosen: dict[int, dict[int, Entry]] = {entry.id: {} for entry in everyone}
        for group in (everyone, live) if len(live) < len(everyone) else (everyone,):
            for entry, row in zip(
                group, ring_neighbours([entry.id for entry in group], self._rings), strict=True
            ):
                chosen[entry.id].update((group[index].id, group[index]) for index in row)
        for entry in everyone:
            neighbours = chosen[entry.id].values()
            entry.neighbours = tuple(each.member for each in neighbours)
            entry.neighbours_digest = sum(each.digest for each in neighbours) & _LOW_62
