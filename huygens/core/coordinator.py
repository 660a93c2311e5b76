"""Takes reports, decides each second whether to lead, and answers every reporter."""

from collections import deque

from msgspec.structs import replace

from huygens._units import MINUTE, MS, SECOND
from huygens.core.agent import Agent
from huygens.core.cluster.membership import MAX_HOSTS, Membership, MemberState, SavedMembers
from huygens.core.cluster.quorum import ABSENT_NS, Electorate, electorates, is_majority
from huygens.core.incidents.service import IncidentService
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Goodbye, HealthReport, Reply, Report, Target, text
from huygens.core.protocol.transport import Entropy
from huygens.core.timescale.inconsistent_hosts import suspects
from huygens.core.timescale.leader import Leader, Solved

_LISTEN_NS = 2500 * MS  # before leading: every running host reports within this of our start
_DEFER_NS = 2 * SECOND  # more for each coordinator listed earlier, before founding a timescale
_SETTLE_NS = 3 * SECOND  # for hosts to take up a new timescale
_IN_FLIGHT_NS = 200 * MS
_NO_QUORUM_NS = 10 * MINUTE  # without a quorum, before giving up the old timescale
_UNCOUNTED_NS = 10 * SECOND  # the same, if most hosts are here but too few of them may vote
_REPLIES_AT_ONCE = 128
# Reports come first, or the socket would overflow; but only for so long, because hosts that go unanswered
# greet again and repeat themselves.
_REPLIES_LATE_NS, _LATE_REPLIES_PER_REPORT = 500 * MS, 4
_STEP_LATE_NS = 1500 * MS
_CLASH_SHOWN_NS = 5 * SECOND


class Coordinator:
    def __init__(self, now_ns: int, agent: Agent, saved: SavedMembers, entropy: Entropy) -> None:
        settings, instance, segment = agent.settings, agent.instance, agent.mesh_clock.segment
        self._resumes = bool(segment and abs(now_ns - segment.synced_until_ns) < 10 * SECOND)
        self.membership, self._client = Membership(now_ns, saved, settings), agent.client
        agent.replica.on_forgotten = self.membership.forget
        self.incidents = IncidentService(
            now_ns,
            (settings.name, instance),
            self.membership,
            agent.replica,
            agent.client,
            agent.transport,
            agent.time_ns,
        )
        self._settings, self._instance, self._transport, self._entropy = (
            settings,
            instance,
            agent.transport,
            entropy,
        )
        self._leader = Leader(instance, settings, self.membership)
        self._started_ns = self._quorate_ns = self._stepped_ns = now_ns
        self._founded_ns = now_ns - _SETTLE_NS
        self._rank = 0
        self._able = self._leading = self._can_relay = False
        self._unanswered: deque[tuple[MemberState, Target | None, tuple[str, ...]]] = deque()
        self._clash: tuple[int, str] | None = None

    def take_report(self, now_ns: int, route: Route, report: Report) -> None:
        name = report.member.name
        if holder := self.membership.holder(now_ns, route, report):
            if holder.is_contested():  # until then it may be the same host, at a new address
                words = (
                    f"two hosts are named {name}: {holder.route} is in, and {route} is kept out. Set `name`"
                )
                self._clash = now_ns, text(words)
                self._refuse(now_ns, route, report, self._clash[1], clash=True)
        elif not self.membership.admit(now_ns, route, report):
            self._refuse(
                now_ns, route, report, f"the mesh is full, with {MAX_HOSTS} hosts: lower `forget_after`"
            )
        else:
            if report.health:
                self.incidents.observations.take(now_ns, report.health)
            if not report.relayed:
                self._rank = report.rank
        if now_ns - self._stepped_ns > (_REPLIES_LATE_NS if self._unanswered else _STEP_LATE_NS):
            self._transport.note_overload(now_ns)
            self.send_replies(now_ns, _LATE_REPLIES_PER_REPORT)

    def _refuse(self, now_ns: int, route: Route, report: Report, why: str, *, clash: bool = False) -> None:
        reply = replace(self._reply(report, (why,)), neighbours=(), relayed=report.relayed, clash=clash)
        self._transport.send(now_ns, route, reply)

    @property
    def due_ns(self) -> int | None:
        return self.incidents.due_ns

    def take_goodbye(self, now_ns: int, goodbye: Goodbye) -> None:
        self.membership.mark_stopped(goodbye)
        self.incidents.wake(now_ns)

    def take_alarm(self, now_ns: int, health: HealthReport) -> None:
        self.incidents.take_alarm(now_ns, health)

    def evaluate_alarms(self, now_ns: int) -> None:
        self.incidents.evaluate_alarms(now_ns)

    def step(self, now_ns: int) -> None:
        can_relay, is_unopposed = self._client.can_relay(now_ns), self._client.is_unopposed(now_ns)
        if now_ns - self._stepped_ns > _STEP_LATE_NS:
            self._transport.note_overload(now_ns)
        self._stepped_ns, forget_after_ns = now_ns, self._settings.forget_after_ns
        self.incidents.step(now_ns, self.membership.forget_silent(now_ns, forget_after_ns), forget_after_ns)
        heard = [entry for entry in self.membership.entries.values() if entry.is_fresh(now_ns)]
        settled = [each for each in heard if each.seen_ns > self._founded_ns + _IN_FLIGHT_NS]
        solved = self._decide(now_ns, settled, is_unopposed=is_unopposed)
        self.membership.assign_neighbours(now_ns)
        self._leading = bool(solved.targets)
        self._can_relay = can_relay and not self._leading
        problems = list(map(text, solved.problems + suspects(heard, self.membership.entries)))
        if self._clash and now_ns - self._clash[0] < _CLASH_SHOWN_NS:
            problems.append(self._clash[1])
        left_out = [*problems, "no probes connect this host to the mesh yet: see `huygens peers`"]
        said = tuple(problems[:8]), tuple(left_out[:8])
        self._unanswered.clear()
        for entry in heard:
            target = solved.targets.get(entry.member.name)
            self._unanswered.append((entry, target, said[self._leading and not target]))

    @property
    def has_replies(self) -> bool:
        return bool(self._unanswered)

    def send_replies(self, now_ns: int, limit: int = _REPLIES_AT_ONCE) -> None:
        """A few at a time, so that a large mesh does not hold up this host's other work."""
        for _ in range(min(len(self._unanswered), limit)):
            self._answer(now_ns, *self._unanswered.popleft())

    def _decide(self, now_ns: int, heard: list[MemberState], *, is_unopposed: bool) -> Solved:
        listening = now_ns - self._started_ns < _LISTEN_NS
        if listening and not self._resumes:
            return Solved()
        departed = [entry for entry in self.membership.entries.values() if entry.departed]
        known = electorates(heard, departed, wins_ties=self._rank == 0, is_unopposed=is_unopposed)
        voters = [entry for entry in heard if entry.report and entry.report.vote]
        electorate = next((each for each in known if each.is_quorum(heard)), None)
        if not electorate:
            self._leader.suspend()
            return Solved() if listening else self._consider_founding(now_ns, heard, voters, known)
        self._able, self._quorate_ns = True, now_ns
        # Of two timescales that meet, the weaker is not solved even if its hosts vote for us.
        if len(voters) < len(heard) and not electorate.is_quorum(voters):
            self._leader.suspend()
            return Solved()
        solved = self._leader.continue_(
            now_ns, heard, electorate, is_new=now_ns - self._started_ns < ABSENT_NS
        )
        return self._found(now_ns, heard, solved.restart_at) if solved.restart_at else solved

    def _consider_founding(
        self, now_ns: int, heard: list[MemberState], voters: list[MemberState], known: list[Electorate]
    ) -> Solved:
        if now_ns - self._founded_ns < _SETTLE_NS:
            return Solved()
        self._able = False
        keepers = sum(1 for entry in heard if entry.report and entry.report.line)
        is_most = known and 2 * len(heard) > known[0].newest.electorate
        timeout_ns = _UNCOUNTED_NS if is_most else _NO_QUORUM_NS
        if known and 2 * keepers >= len(heard) and now_ns - self._quorate_ns < timeout_ns:
            present = sum(map(known[0].includes, heard))
            return Solved(
                problems=[f"only {present} of {known[0].size} running hosts can be reached: no majority"]
            )
        if not any(entry.report and entry.report.reference for entry in heard):
            return Solved(problems=["no reference host is running yet: start one of those in `references`"])
        self._able = now_ns - self._started_ns >= _LISTEN_NS + self._rank * _DEFER_NS
        if self._able and is_majority(len(voters), len(heard), wins_ties=self._rank == 0):
            return self._found(now_ns, heard)
        return Solved()

    def _found(self, now_ns: int, heard: list[MemberState], founder: str | None = None) -> Solved:
        self._founded_ns = self._quorate_ns = now_ns
        return self._leader.found(now_ns, heard, int.from_bytes(self._entropy(8)) >> 2, founder)

    def _reply(self, report: Report, problems: tuple[str, ...]) -> Reply:
        return Reply(
            to=report.member.name,
            coordinator=self._settings.name,
            instance=self._instance,
            able=self._able,
            leading=self._leading,
            can_relay=self._can_relay,
            hosts=len(self.membership.entries),
            membership_digest=self.membership.digest,
            problems=problems,
            minority=self.incidents.is_minority,
        )

    def _answer(
        self, now_ns: int, entry: MemberState, target: Target | None, problems: tuple[str, ...]
    ) -> None:
        assert entry.report
        news = entry.neighbours_digest != entry.report.neighbours_digest and (
            entry.report.vote or self._leading
        )
        reply = replace(
            self._reply(entry.report, problems),
            target=target,
            neighbours=entry.neighbours if news else None,
            neighbours_digest=entry.neighbours_digest,
            log_update=self.incidents.log_update_for(entry.member.name),
        )
        # A host that is relayed for gets a direct reply too, or it would never learn that it can stop.
        if entry.route:
            self._transport.send(now_ns, entry.route, reply)
        if entry.relay:
            self._transport.send(now_ns, entry.relay, replace(reply, relayed=True))
