"""The members of the mesh, as one coordinator knows them, and who probes whom."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from huygens._units import MS, SECOND
from huygens.core.address import Route
from huygens.core.messages import Goodbye, Member, Report, Standing, digest, encode, host_id
from huygens.core.method import RINGS
from huygens.core.wire import Ints

MAX_HOSTS = 20_000
FRESH_NS = 2500 * MS
_LIVE_NS = 10 * SECOND
_LOW_62 = (1 << 62) - 1
_MIX = np.uint64(0x9E3779B97F4A7C15)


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
    hand: int = 0  # changes with what `neighbours` is built from

    def is_fresh(self, now_ns: int) -> bool:
        return self.report is not None and not self.departed and now_ns - self.seen_ns < FRESH_NS


def ring_neighbours(ids: ArrayLike, rings: int = RINGS) -> Ints:
    """Each host's neighbours, as indexes: those beside it on hash rings, so a join moves few edges."""
    places = np.array(ids, np.uint64)
    count, columns = len(places), []
    if count <= 2 * rings + 1:
        others = np.arange(count - 1)
        return np.add(others, others >= np.arange(count)[:, None], dtype=np.int64)
    for _ in range(rings):
        # One round of a multiply-and-shift hash reshuffles the hosts for the next ring.
        places = (places ^ (places >> np.uint64(31))) * _MIX
        order = places.argsort()
        for side in (1, -1):
            column = np.empty(count, np.int64)
            column[order] = np.roll(order, side)
            columns.append(column)
    return np.column_stack(columns)


def _marks(digests: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One number for each row, which depends on its order too."""
    marks = np.zeros(len(digests), np.uint64)
    for column in digests.T:
        marks = marks * _MIX + column
    return marks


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
        """Silent members stay probed. Rings over the live ones alone keep those connected regardless.

        Some host of a large mesh is always coming or going, so only the hands that change are built again.
        """
        everyone = list(self.entries.values())
        ids = np.array([entry.id for entry in everyone], np.uint64)
        digests = np.array([entry.digest for entry in everyone], np.uint64)
        is_live = np.array([name in self._live for name in self.entries], bool)
        self.digest = int(ids.sum()) & _LOW_62
        live, places = np.flatnonzero(is_live), is_live.cumsum() - 1
        rows = ring_neighbours(ids, self._rings)
        live_rows = rows if is_live.all() else live[ring_neighbours(ids[live], self._rings)]
        marks = _marks(digests[rows])
        live_marks = marks.copy()
        live_marks[live] = _marks(digests[live_rows])
        hands = zip(everyone, (marks + 2 * live_marks).tolist(), strict=True)
        for index, (entry, hand) in enumerate(hands):
            if entry.hand != hand:
                row = rows[index].tolist() + (live_rows[places[index]].tolist() if is_live[index] else [])
                neighbours = [everyone[each] for each in dict.fromkeys(row)]
                entry.hand, entry.neighbours = hand, tuple([each.member for each in neighbours])
                entry.neighbours_digest = sum([each.digest for each in neighbours]) & _LOW_62
