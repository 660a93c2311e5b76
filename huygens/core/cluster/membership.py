"""The members of the mesh, as one coordinator knows them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from huygens.core.cluster.address_book import AddressBook
from huygens.core.cluster.groups import Groups
from huygens.core.cluster.hosts import packed, repacked
from huygens.core.cluster.neighbours import Sites
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.interval import Interval
from huygens.core.protocol.address import Route
from huygens.core.protocol.brief import completed
from huygens.core.protocol.messages import (
    Addresses,
    Brief,
    Goodbye,
    HealthReport,
    Member,
    Report,
    Silence,
    SolutionId,
    digest,
    encode,
    host_id,
)
from huygens.core.references.history import ReferenceHistory
from huygens.core.settings import Settings

SavedMembers = tuple[tuple[Member, int], ...]  # each with how long it had been silent


@dataclass(slots=True)
class MemberState:
    member: Member
    id: int
    digest: int
    seen_ns: int
    interval: Interval
    row: bytes = b""  # for `Hosts`
    report: Report | None = None  # its last full one
    brief: Brief | None = None  # if one has come since
    full_number: int = 0  # of that report's health report, if briefs can follow on from it
    started_ns: int = 0  # when its present daemon first reported
    edges: bytes = b""  # of the latest
    paths: bytes = b""  # from the last report that had them
    paths_ns: int = 0
    solution_id: SolutionId | None = None
    history: ReferenceHistory | None = None  # if it is a reference
    challenged_ns: int | None = None  # when another host last reported under its name
    challenger: Addresses = ()  # of that host
    contested_ns: int | None = None  # when the two last did so in turn, and so were surely two
    route: Route | None = None  # of its last direct report
    direct_ns: int = 0  # when that came
    relay: Route | None = None  # if its last report came through another host
    departed: bool = False
    tcp_open: bool | None = None  # as it last said
    neighbours: tuple[Member, ...] = ()
    neighbours_digest: int = 0
    neighbours_key: int = 0  # changes with what `neighbours` is built from

    def latest(self) -> Report | None:
        return completed(self.brief, self.report) if self.brief and self.report else self.report

    def complete(self) -> Report | None:
        """Puts the last brief into the report."""
        if self.brief and (report := self.latest()):
            self.report, self.brief, self.solution_id = report, None, report.solution_id
        return self.report

    def is_fresh(self, now_ns: int) -> bool:
        return self.report is not None and not self.departed and now_ns - self.seen_ns < self.fresh_ns

    @property
    def fresh_ns(self) -> int:
        return self.interval.scaled(CLUSTER.fresh_ns)

    def may_be_reference(self, now_ns: int) -> bool:
        """A daemon takes some seconds to learn that it is one, and to measure its system clock."""
        is_settled = self.is_fresh(now_ns) and now_ns - self.started_ns > self.interval.scaled(
            CLUSTER.live_ns
        )
        return not (is_settled and self.report and not self.report.reference)

    def is_on(self, network: str) -> bool:
        return any(each == network for each, _ in self.member.addresses + self.member.subnets)

    def is_contested(self) -> bool:
        return self.contested_ns is not None and self.seen_ns - self.contested_ns < self.fresh_ns

    def is_sender(self, route: Route, report: Report) -> bool:
        """Whether a report is this host's. A clone has its name, its boot id, and perhaps its memory too."""
        last, member = self.report, report.member
        if last and last.instance == report.instance:
            was_announced = any(ip in last.gained_ips for _, ip in member.addresses)
            if last.epoch == report.epoch or route == self.route or was_announced:
                return True
        ours, theirs = set(self.member.addresses), set(member.addresses)
        if member.port != self.member.port or (ours and theirs and not ours & theirs):
            return False
        # Behind NAT two hosts can have one address.
        return report.relayed or self.route in (None, route) or any(ip == route.remote for _, ip in theirs)


class Membership:
    def __init__(
        self, now_ns: int, remembered: SavedMembers, settings: Settings, tcp_open: Iterable[str] = ()
    ) -> None:
        self.entries: dict[str, MemberState] = {}
        self.digest, self._settings = 0, settings
        self.interval = Interval()  # the longest that any host may be keeping to
        self.references = settings.references  # as this host's configuration now has them
        self.sites, self.groups = Sites(), Groups()
        self.changes = 0  # to who the members are, or where
        # The hosts whose neighbours could connect to them when they last reported.
        self.tcp_open, self.tcp_changes = set(tcp_open), 0
        self.split_by_nat: set[frozenset[str]] = set()  # pairs that NAT keeps apart
        self._hosts_on: dict[str, set[str]] = {}  # by network
        self._addresses = AddressBook()
        self._rebooted_ns: dict[str, int] = {}  # until the leader has reported it
        for member, silent_ns in remembered:
            self.remember(member, now_ns - silent_ns)

    def remember(self, member: Member, seen_ns: int, *, tcp_open: bool = False) -> None:
        """Takes a host that this daemon has not heard itself."""
        if member.name not in self.entries and len(self.entries) < CLUSTER.max_hosts:
            self._add(member, seen_ns)
            self._addresses.update(None, member, None)
            self.tcp_open |= {member.name} if tcp_open else set()

    def saved(self, now_ns: int) -> SavedMembers:
        return tuple((each.member, max(now_ns - each.seen_ns, 0)) for each in self.entries.values())

    def _add(self, member: Member, seen_ns: int) -> MemberState:
        entry = self.entries[member.name] = MemberState(
            member, host_id(member.name), digest(encode(member)), seen_ns, self.interval
        )
        entry.row = packed(entry)
        self._note_change(None, member)
        return entry

    def _note_change(self, old: Member | None, new: Member | None) -> None:
        self.changes += 1
        if old:
            for network, _ in old.addresses + old.subnets:
                self._hosts_on[network].discard(old.name)
        if new:
            for network, _ in new.addresses + new.subnets:
                self._hosts_on.setdefault(network, set()).add(new.name)

    def hosts_on(self, network: str) -> Collection[str]:
        return self._hosts_on.get(network, ())

    def take_brief(self, now_ns: int, route: Route, brief: Brief) -> MemberState | None:
        """None unless it follows on from a report that is held. Its host then soon sends a full one."""
        health = brief.health
        entry = self.entries.get(health.name)
        if (
            not entry
            or not (full := entry.report)
            or route != entry.route
            or health.instance != full.instance
        ):
            return None
        if not 0 < brief.since <= entry.full_number or brief.raw_ns <= (entry.brief or full).raw_ns:
            return None
        entry.brief, entry.edges, entry.row = brief, brief.edges, repacked(entry.row, now_ns, brief)
        entry.seen_ns = entry.direct_ns = now_ns
        if health.findings or health.tcp_open is not entry.tcp_open:
            self._take_health(now_ns, entry, health)
        if brief.paths:
            entry.paths, entry.paths_ns = brief.paths, now_ns
        return entry

    def holder(self, now_ns: int, route: Route, report: Report) -> MemberState | None:
        """Another host with the reporter's name, which it keeps for as long as it reports.

        Coordinators may have heard the two in different orders. All end up with the one that is synced.
        """
        entry = self.entries.get(report.member.name)
        if not entry or entry.is_sender(route, report):
            return None
        # A host that moves twice is not two hosts that take turns.
        challenged_ns = entry.challenged_ns if entry.challenger == report.member.addresses else None
        if challenged_ns is not None and now_ns - entry.fresh_ns < challenged_ns < entry.seen_ns:
            entry.contested_ns = now_ns
        entry.challenged_ns, entry.challenger = now_ns, report.member.addresses
        if not entry.is_contested():
            return entry if not entry.departed and now_ns - entry.seen_ns < entry.fresh_ns else None
        is_outranked = report.synced and entry.is_fresh(now_ns) and entry.report and not entry.report.synced
        is_reserved = now_ns - entry.seen_ns < self.interval.scaled(CLUSTER.name_reserved_ns)
        return entry if is_reserved and not is_outranked else None

    def admit(self, now_ns: int, route: Route, report: Report) -> MemberState | None:
        """None if the mesh is full."""
        entry = self.entries.get(report.member.name)
        if not entry:
            if len(self.entries) >= CLUSTER.max_hosts:
                return None
            entry = self._add(report.member, now_ns)
            self._addresses.update(None, report.member, now_ns)
        elif entry.member != report.member:
            self._change(now_ns, entry, report.member)
        if not report.relayed:
            entry.route, entry.direct_ns = route, now_ns
        last = entry.complete()
        if last and last.instance == report.instance and entry.challenged_ns != now_ns:
            overtaken = 0 < last.raw_ns - report.raw_ns < entry.fresh_ns and last.epoch == report.epoch
            if entry.departed or overtaken or (last.raw_ns == report.raw_ns and last.relayed):
                return entry
        else:
            entry.started_ns = now_ns
        entry.report, entry.edges, entry.seen_ns, entry.departed = report, report.edges, now_ns, False
        entry.relay, entry.full_number = route if report.relayed else None, 0
        self.groups.set_labels(report.member.name, report.labels)
        if report.health:
            entry.full_number = 0 if report.relayed or not report.synced else report.health.number
            self._take_health(now_ns, entry, report.health)
        if report.paths:
            entry.paths, entry.paths_ns = report.paths, now_ns
        if report.reference:
            entry.history = entry.history or ReferenceHistory(self._settings.max_drift)
            entry.history.add(now_ns, report.epoch, report.reference, report.solution_id)
        # A host that has rebooted is still one of those that the last solution counted.
        entry.solution_id = report.solution_id or entry.solution_id
        entry.row = packed(entry)
        return entry

    def _change(self, now_ns: int, entry: MemberState, new: Member) -> None:
        old = entry.member
        if old.boot_id != new.boot_id:
            self._rebooted_ns[new.name] = now_ns
        if old.addresses != new.addresses:
            self.sites.forget(entry.id)
        self._addresses.update(old, new, now_ns)
        self._retry_pairs(new.name)
        entry.member, entry.digest = new, digest(encode(new))
        self._note_change(old, new)

    def take_rebooted(self) -> list[tuple[str, str, int]]:
        """Each host with its new boot id, and when that was first heard."""
        rebooted_ns, self._rebooted_ns = self._rebooted_ns, {}
        return [(name, self.entries[name].member.boot_id, at_ns) for name, at_ns in rebooted_ns.items()]

    def _retry_pairs(self, name: str) -> None:
        self.split_by_nat = {pair for pair in self.split_by_nat if name not in pair}

    def _take_health(self, now_ns: int, entry: MemberState, health: HealthReport) -> None:
        name, entry.tcp_open = entry.member.name, health.tcp_open
        if health.tcp_open is not None and health.tcp_open != (name in self.tcp_open):
            self.tcp_open ^= {name}
            self.tcp_changes += 1
        for finding in health.findings:
            trial_ns = self.interval.scaled(CLUSTER.nat_trial_ns)
            is_overdue = finding.silence == Silence.NEW and finding.silent_ns > trial_ns
            if is_overdue and (peer := self.entries.get(finding.peer)) and peer.is_fresh(now_ns):
                is_across_nat = peer.member.nat_ip != entry.member.nat_ip
                if is_across_nat and now_ns - peer.started_ns > trial_ns:
                    self.split_by_nat.add(frozenset((name, finding.peer)))

    def _takers(self, now_ns: int, entry: MemberState, network: str) -> Iterator[bool]:
        """For each member that has taken its address since it fell silent: whether it is the same kernel."""
        old = entry.member
        for name in self._addresses.takers(old, network, entry.seen_ns, now_ns - entry.fresh_ns):
            new = self.entries[name].member
            yield (new.boot_id, new.machine) == (old.boot_id, old.machine)

    def has_lost_address(self, now_ns: int, name: str, network: str) -> bool:
        """Whether another machine answers in its place."""
        return not all(self._takers(now_ns, self.entries[name], network))

    def _is_renamed(self, now_ns: int, entry: MemberState) -> bool:
        if not entry.member.machine:
            return False
        return any(any(self._takers(now_ns, entry, network)) for network, _ in entry.member.addresses)

    def has_older_release(self, now_ns: int) -> bool:
        """Whether some running host knows neither `host_left` nor a longer interval."""
        return any(
            each.is_fresh(now_ns) and each.report and not each.report.knows_left
            for each in self.entries.values()
        )

    def may_be_reference(self, now_ns: int, name: str) -> bool:
        """A running host's own report counts, since it may have been given a newer list."""
        entry, is_listed = self.entries.get(name), self.references is None or name in self.references
        return bool(entry and (is_listed or entry.is_fresh(now_ns)) and entry.may_be_reference(now_ns))

    def mark_stopped(self, goodbye: Goodbye) -> None:
        entry = self.entries.get(goodbye.name)
        if entry and (report := entry.complete()) and report.instance == goodbye.instance:
            entry.departed, entry.solution_id, entry.full_number = True, goodbye.solution_id, 0
            entry.row = packed(entry)

    def forget(self, name: str) -> None:
        if entry := self.entries.pop(name, None):
            self.sites.forget(entry.id)
            self._addresses.update(entry.member, None, None)
            self._retry_pairs(name)
            self.groups.forget(name)
            self.tcp_open.discard(name)
            self._rebooted_ns.pop(name, None)
            self._note_change(entry.member, None)

    def forget_silent(self, now_ns: int, absent: Iterable[MemberState], after_ns: int) -> list[str]:
        """Also the old name of a host that has been given a new one."""
        forgotten = [
            entry.member.name
            for entry in absent
            if not entry.is_fresh(now_ns)
            and self.entries.get(entry.member.name) is entry
            and (now_ns - entry.seen_ns > max(after_ns, entry.fresh_ns) or self._is_renamed(now_ns, entry))
        ]
        for name in forgotten:
            self.forget(name)
        return forgotten
