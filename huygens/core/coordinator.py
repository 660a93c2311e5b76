"""The server on a coordinator: takes reports, runs the election and the leader's two jobs, and replies."""

from collections import deque

from msgspec.structs import replace

from huygens.core.agent import Agent, SavedState
from huygens.core.cluster.assignment import Assignment
from huygens.core.cluster.census import Census
from huygens.core.cluster.election import Election
from huygens.core.cluster.membership import Membership, MemberState
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.service import IncidentService
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import MAX_PROBLEMS, Goodbye, HealthReport, Reply, Report, Target, text
from huygens.core.protocol.transport import Entropy
from huygens.core.queries.tables import Tables
from huygens.core.timescale.inconsistent_hosts import inconsistent_hosts
from huygens.core.timescale.service import TimescaleService
from huygens.core.timescale.timescale import Solved, Timescale
from huygens.core.tuning import CORE

_UNCONNECTED = "no probes connect this host to the mesh yet: see `huygens peers`"


class Coordinator:
    def __init__(self, now_ns: int, agent: Agent, saved: SavedState, entropy: Entropy) -> None:
        self._settings, self._instance = settings, instance = agent.settings, agent.instance
        self._client, self._transport = client, transport = agent.client, agent.transport
        self.membership = Membership(now_ns, saved.members, settings, saved.tcp_open)
        self._assignment = Assignment(self.membership, settings)
        agent.replica.on_forgotten = self.membership.forget
        self.election = Election(now_ns, (settings.name, instance), agent.replica, client, transport)
        self.fabric = FabricMonitor(self.membership)
        self.tables = Tables(self.membership, lambda: self.fabric.links(agent.replica.log.open.values()))
        self.incidents = IncidentService(
            self.membership, self.fabric, self.election, agent.replica.log, transport, agent.time_ns
        )
        timescale = Timescale(instance, settings, self.membership)
        self._time = TimescaleService(now_ns, timescale, self.election, agent.mesh_clock.segment, entropy)
        self._stepped_ns = self._ran_ns = self._stalled_until_ns = now_ns
        self._is_solving = self._can_relay = False
        self._alarms_due_ns: int | None = None
        self._findings = 0
        self._unanswered: deque[tuple[MemberState, Target | None, tuple[str, ...]]] = deque()
        self._clash: tuple[int, str] | None = None

    @property
    def due_ns(self) -> int | None:
        """When `evaluate_alarms` must be called."""
        return min(filter(None, (self._alarms_due_ns, self.election.due_ns)), default=None)

    @property
    def has_replies(self) -> bool:
        return bool(self._unanswered)

    def take_report(self, now_ns: int, route: Route, report: Report) -> None:
        name = report.member.name
        if holder := self.membership.holder(now_ns, route, report):
            if holder.is_contested():  # until then it may be the same host, at a new address
                why = f"two hosts are named {name}: {holder.route} is in, and {route} is kept out. Set `name`"
                self._clash = now_ns, text(why)
                self._refuse(now_ns, route, report, self._clash[1], clash=True)
            elif report.health:  # or what it found while it moved would stand
                self.incidents.observations.take(now_ns, report.health)
        elif not self.membership.admit(now_ns, route, report):
            why = f"the mesh is full, with {CLUSTER.max_hosts} hosts: lower `forget_after`"
            self._refuse(now_ns, route, report, why)
        else:
            if report.health:
                self.incidents.observations.take(now_ns, report.health)
            if not report.relayed:
                self.election.rank = report.rank
        if now_ns - self._stepped_ns > (CORE.replies_late_ns if self._unanswered else CORE.step_late_ns):
            self._transport.note_overload(now_ns)
            self.send_replies(now_ns, CORE.late_replies_per_report)

    def take_goodbye(self, now_ns: int, goodbye: Goodbye) -> None:
        self.membership.mark_stopped(goodbye)
        self._schedule_alarms(now_ns)

    def take_alarm(self, now_ns: int, health: HealthReport) -> None:
        if self.incidents.observations.take(now_ns, health) and health.findings:
            self._schedule_alarms(now_ns)

    def _schedule_alarms(self, now_ns: int) -> None:
        wait_ns = CORE.gather_ns + self._findings * CORE.gather_per_finding_ns
        self._alarms_due_ns = self._alarms_due_ns or now_ns + wait_ns

    def _is_stalled(self, now_ns: int) -> bool:
        """After a stall, old messages look fresh, and hosts whose messages are unread look silent."""
        if abs(now_ns - self._ran_ns) > CORE.stalled_ns:
            self._ran_ns, self._stalled_until_ns = now_ns, now_ns + CORE.after_stall_ns
        return now_ns < self._stalled_until_ns

    def evaluate_alarms(self, now_ns: int) -> None:
        self._alarms_due_ns, is_stalled = None, self._is_stalled(now_ns)
        self.election.finish_handover(now_ns, is_stalled=is_stalled)
        if not is_stalled:
            liveness = self.incidents.liveness(now_ns)
            self._findings = liveness.findings
            self.election.take_over_if_failed(now_ns, liveness)
            self.incidents.evaluate_alarms(now_ns, liveness)

    def step(self, now_ns: int) -> None:
        """Call once a second."""
        if now_ns - self._stepped_ns > CORE.step_late_ns:
            self._transport.note_overload(now_ns)
        is_stalled, forget_after_ns = self._is_stalled(now_ns), self._settings.forget_after_ns
        self._stepped_ns = self._ran_ns = now_ns
        self.incidents.begin_step(
            now_ns, self.membership.forget_silent(now_ns, forget_after_ns), forget_after_ns
        )
        liveness = self.incidents.liveness(now_ns)
        census = Census(now_ns, self.membership, liveness.gone, liveness.lost)
        self.election.count_votes(census)
        self.fabric.step(now_ns, liveness.unheard)
        if not is_stalled:
            self._findings = liveness.findings
            self.election.review_term(now_ns, census, liveness)
            self.incidents.evaluate(now_ns, liveness, census)
        solved = self._time.step(now_ns, census, is_unopposed=self._client.is_unopposed(now_ns))
        self._assignment.update(now_ns)
        self._queue_replies(now_ns, census, solved)

    def _queue_replies(self, now_ns: int, census: Census, solved: Solved) -> None:
        self._is_solving = bool(solved.targets)
        self._can_relay = self._client.can_relay(now_ns) and not self._is_solving
        problems = list(
            map(text, solved.problems + inconsistent_hosts(census.present, self.membership.entries))
        )
        if self._clash and now_ns - self._clash[0] < CORE.clash_shown_ns:
            problems.append(self._clash[1])
        usual, unconnected = tuple(problems[:MAX_PROBLEMS]), (*problems, _UNCONNECTED)[:MAX_PROBLEMS]
        self._unanswered.clear()
        for entry in census.present:
            target = solved.targets.get(entry.member.name)
            self._unanswered.append(
                (entry, target, unconnected if self._is_solving and not target else usual)
            )

    def send_replies(self, now_ns: int, limit: int = CORE.replies_at_once) -> None:
        """A few at a time, so that a large mesh does not hold up this host's other work."""
        for _ in range(min(len(self._unanswered), limit)):
            self._answer(now_ns, *self._unanswered.popleft())

    def _reply(self, report: Report, problems: tuple[str, ...]) -> Reply:
        return Reply(
            to=report.member.name,
            coordinator=self._settings.name,
            instance=self._instance,
            able=self._time.is_able,
            leading=self._is_solving,
            can_relay=self._can_relay,
            hosts=len(self.membership.entries),
            membership_digest=self.membership.digest,
            problems=problems,
            minority=self.election.is_minority,
        )

    def _refuse(self, now_ns: int, route: Route, report: Report, why: str, *, clash: bool = False) -> None:
        reply = replace(self._reply(report, (why,)), neighbours=(), relayed=report.relayed, clash=clash)
        self._transport.send(now_ns, route, reply)

    def _answer(
        self, now_ns: int, entry: MemberState, target: Target | None, problems: tuple[str, ...]
    ) -> None:
        assert entry.report
        is_outdated = entry.neighbours_digest != entry.report.neighbours_digest
        reply = replace(
            self._reply(entry.report, problems),
            target=target,
            neighbours=entry.neighbours if is_outdated and (entry.report.vote or self._is_solving) else None,
            neighbours_digest=entry.neighbours_digest,
            log_update=self.incidents.update_for(entry.member.name),
            seen_as=entry.route.remote if entry.route else None,
            routes_digest=self.fabric.routes_digest(entry.member.name, entry.report.instance),
        )
        # A direct reply tells a host that it needs no relay, so it gets one only if it is heard directly.
        if entry.route and (not entry.relay or now_ns - entry.direct_ns < CLUSTER.fresh_ns):
            is_small = len(self.membership.entries) <= CORE.large_mesh_hosts
            self._transport.send(now_ns, entry.route, reply, CORE.report_missed_ns if is_small else None)
        if entry.relay:
            self._transport.send(now_ns, entry.relay, replace(reply, relayed=True))
