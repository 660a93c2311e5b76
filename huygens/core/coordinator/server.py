"""Takes reports, runs the election and the leader's two jobs, and replies.

In a large mesh the two long parts of a step run in the background. The members must not change meanwhile, so
reports wait. Alarms do not, and a dead host is named as soon as ever. Only after a mass failure are they too
left to the steps, since judging them would stop this host from reading for seconds.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from huygens.core.agent import Agent, SavedState
from huygens.core.background import Compute
from huygens.core.cluster.assignment import Assignment
from huygens.core.cluster.census import Census
from huygens.core.cluster.election import Election
from huygens.core.cluster.membership import Membership, MemberState
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.coordinator.load import LoadControl
from huygens.core.coordinator.replies import Replies
from huygens.core.coordinator.tuning import COORDINATOR
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.liveness import Liveness
from huygens.core.incidents.service import IncidentService
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import (
    MAX_PROBLEMS,
    Brief,
    Goodbye,
    HealthReport,
    Reply,
    Report,
    Routes,
    text,
)
from huygens.core.protocol.transport import Entropy
from huygens.core.queries.tables import Tables
from huygens.core.timescale.inconsistent_hosts import inconsistent_hosts
from huygens.core.timescale.service import TimescaleService
from huygens.core.timescale.timescale import Solved, Timescale
from huygens.core.tuning import CORE

_T = TypeVar("_T")


class Coordinator:
    def __init__(
        self,
        now_ns: int,
        agent: Agent,
        saved: SavedState,
        entropy: Entropy,
        emit: Callable[[Compute[Any]], None],
    ) -> None:
        self._settings, self._emit = settings, emit = agent.settings, emit
        self._client, self._transport = client, transport = agent.client, agent.transport
        membership = self.membership = Membership(now_ns, saved.members, settings, saved.tcp_open)
        self.load, self._assignment = LoadControl(now_ns, membership), Assignment(membership, settings)
        agent.replica.on_forgotten = partial(self._change, membership.forget)
        identity = settings.name, agent.instance
        self.election = Election(now_ns, identity, agent.replica, client, transport, membership.interval)
        self.fabric = FabricMonitor(membership)
        self.tables = Tables(
            membership, lambda: self.fabric.links(agent.replica.log.open.values()), self._run
        )
        self.incidents = IncidentService(
            membership, self.fabric, self.election, agent.replica.log, transport, agent.time_ns
        )
        timescale = Timescale(agent.instance, settings, membership)
        self._time = TimescaleService(now_ns, timescale, self.election, agent.mesh_clock.segment, entropy)
        shared = Reply(settings.name, *identity, False, False, False, 0, 0)
        self._replies = Replies(shared, membership, self.incidents, self.fabric, transport)
        self._ran_ns = self._stalled_until_ns = now_ns
        self._is_stepping, self._seconds_to_step = False, 1
        self._changes: deque[Callable[[], None]] = deque()  # to the members, that wait for a step to end
        self._alarms_due_ns: int | None = None
        self._absent: list[MemberState] = []  # at the last step
        self._findings = 0
        self._is_judging = False  # in the background, so that alarms must wait too
        self._clash: tuple[int, str] | None = None

    @property
    def due_ns(self) -> int | None:
        """When `evaluate_alarms` must be called."""
        return min(filter(None, (self._alarms_due_ns, self.election.due_ns)), default=None)

    @property
    def is_large(self) -> bool:
        return len(self.membership.entries) > CORE.large_mesh_hosts

    @property
    def has_work(self) -> bool:
        return not self._is_stepping and bool(self._changes or self._replies.are_waiting)

    def work(self, now_ns: int) -> None:
        """A little at a time, so that a large mesh does not hold up this host's other work."""
        if not self._is_stepping:
            for _ in range(min(len(self._changes), COORDINATOR.work_at_once)):
                self._changes.popleft()()
            self._replies.send(now_ns, COORDINATOR.work_at_once)
            self._begin_step_if_able(now_ns)

    def _change(self, change: Callable[..., None], *arguments: object) -> None:
        if self._is_stepping or self._changes:
            self._changes.append(partial(change, *arguments))
        else:
            change(*arguments)

    def _run(self, now_ns: int, work: Callable[[], _T], finish: Callable[[int, _T], None]) -> None:
        if self.is_large:
            self._emit(Compute(work, finish))
        else:
            finish(now_ns, work())

    def take_report(self, now_ns: int, route: Route, report: Report) -> None:
        self.load.note_report(report.interval_s)
        if report.interval_s < self._replies.shared.interval_s:
            self._replies.slow_down(now_ns, route, report)
        self._change(self._take_report, now_ns, route, report)

    def _take_report(self, now_ns: int, route: Route, report: Report) -> None:
        if holder := self.membership.holder(now_ns, route, report):
            if holder.is_contested():  # until then it may be the same host, at a new address
                name = report.member.name
                why = f"two hosts are named {name}: {holder.route} is in, and {route} is kept out. Set `name`"
                self._clash = now_ns, text(why)
                self._replies.refuse(now_ns, route, report, self._clash[1], clash=True)
            elif report.health:  # or what it found while it moved would stand
                self.incidents.observations.take(now_ns, report.health)
        elif not self.membership.admit(now_ns, route, report):
            why = f"the mesh is full, with {CLUSTER.max_hosts} hosts: lower `forget_after`"
            self._replies.refuse(now_ns, route, report, why)
        else:
            if report.health:
                self.incidents.observations.take(now_ns, report.health)
            if not report.relayed:
                self.election.rank = report.rank

    def take_brief(self, now_ns: int, route: Route, brief: Brief) -> None:
        self._change(self._take_brief, now_ns, route, brief)

    def _take_brief(self, now_ns: int, route: Route, brief: Brief) -> None:
        if (entry := self.membership.take_brief(now_ns, route, brief)) and entry.report:
            self.load.note_report(entry.report.interval_s)
            self.incidents.observations.take(now_ns, brief.health)

    def take_routes(self, routes: Routes) -> None:
        self._change(self.fabric.take_routes, routes)

    def take_goodbye(self, now_ns: int, goodbye: Goodbye) -> None:
        self._change(self._mark_stopped, now_ns, goodbye)

    def _mark_stopped(self, now_ns: int, goodbye: Goodbye) -> None:
        self.membership.mark_stopped(goodbye)
        self._schedule_alarms(now_ns)

    def take_alarm(self, now_ns: int, health: HealthReport) -> None:
        if self._is_judging:
            self._changes.append(partial(self.take_alarm, now_ns, health))
        elif self.incidents.observations.take(now_ns, health) and health.findings:
            self._schedule_alarms(now_ns)

    def _schedule_alarms(self, now_ns: int) -> None:
        if self._findings <= COORDINATOR.max_alarm_findings:
            wait_ns = COORDINATOR.gather_ns + self._findings * COORDINATOR.gather_per_finding_ns
            self._alarms_due_ns = self._alarms_due_ns or now_ns + wait_ns

    def _is_stalled(self, now_ns: int) -> bool:
        """After a stall, old messages look fresh, and hosts whose messages are unread look silent."""
        if abs(now_ns - self._ran_ns) > COORDINATOR.stalled_ns:
            self._ran_ns, self._stalled_until_ns = now_ns, now_ns + COORDINATOR.after_stall_ns
        return now_ns < self._stalled_until_ns

    def evaluate_alarms(self, now_ns: int) -> None:
        self._alarms_due_ns, is_stalled = None, self._is_stalled(now_ns)
        self.election.finish_handover(now_ns, is_stalled=is_stalled)
        if not is_stalled and not self._is_judging:
            liveness = self.incidents.liveness(now_ns)
            self._findings = liveness.findings
            self.election.take_over_if_failed(now_ns, liveness)
            self.incidents.evaluate_alarms(now_ns, liveness)

    def step_if_due(self, now_ns: int) -> None:
        """Call once a second."""
        is_stalled, self._ran_ns = self._is_stalled(now_ns), now_ns
        is_behind, self._seconds_to_step = self._is_stepping or self.has_work, self._seconds_to_step - 1
        # When a step is due, and after each further interval for which it is late.
        if self._seconds_to_step <= 0 and self._seconds_to_step % self.load.asked_s == 0:
            self.load.review(now_ns, is_behind=is_behind)
            self._replies.shared = replace(self._replies.shared, interval_s=self.load.asked_s)
        if is_stalled or self.load.is_overloaded:
            self._transport.note_overload(now_ns)
        self._begin_step_if_able(now_ns)

    def _begin_step_if_able(self, now_ns: int) -> None:
        """Only once every host has had its reply, so that an overload starves none."""
        if self._seconds_to_step > 0 or self._is_stepping or self.has_work:
            return
        self._seconds_to_step, forget_after_ns = self.load.asked_s, self._settings.forget_after_ns
        forgotten = self.membership.forget_silent(now_ns, self._absent, forget_after_ns)
        self.incidents.begin_step(now_ns, forgotten, forget_after_ns)
        self.fabric.begin_step()
        self._is_stepping, judge = True, self.incidents.liveness_later(now_ns)
        self._is_judging = self.incidents.observations.troubled > COORDINATOR.max_troubled_hosts
        judged = None if self._is_judging else judge()

        def survey() -> tuple[Liveness, Census]:
            liveness = judged or judge().with_verdicts()
            self.fabric.step(now_ns, liveness.unheard)
            return liveness, Census(now_ns, self.membership, liveness.gone, liveness.lost)

        self._run(now_ns, survey, partial(self._judge, self._is_stalled(now_ns)))

    def _judge(self, was_stalled: bool, now_ns: int, surveyed: tuple[Liveness, Census]) -> None:
        (liveness, census), self._is_judging = surveyed, False
        self.fabric.finish_step()
        self._absent = census.absent
        self.election.count_votes(census)
        if not was_stalled:
            self._findings = liveness.findings
            self.election.review_term(now_ns, census, liveness)
            self.incidents.evaluate(now_ns, liveness, census)
        is_leader, is_unopposed = self.election.is_leader, self._client.is_unopposed(now_ns)

        def solve() -> Solved:
            solved = self._time.step(now_ns, census, is_leader=is_leader, is_unopposed=is_unopposed)
            self._assignment.update(now_ns)
            solved.problems += inconsistent_hosts(census.present, self.membership.entries)
            return solved

        self._run(now_ns, solve, partial(self._finish_step, census))

    def _finish_step(self, census: Census, now_ns: int, solved: Solved) -> None:
        problems, is_solving = list(map(text, solved.problems)), bool(solved.targets)
        if self._clash and now_ns - self._clash[0] < self.membership.interval.scaled(
            COORDINATOR.clash_shown_ns
        ):
            problems.append(self._clash[1])
        if is_solving and not self._replies.shared.leading:
            self.load.take_lead()
        shared = replace(
            self._replies.shared,
            able=self._time.is_able,
            leading=is_solving,
            can_relay=self._client.can_relay(now_ns) and not is_solving,
            hosts=len(self.membership.entries),
            membership_digest=self.membership.digest,
            problems=tuple(problems[:MAX_PROBLEMS]),
            minority=self.election.is_minority,
            interval_s=self.load.asked_s,
        )
        self._is_stepping = False
        self._replies.queue(shared, census.present, solved.targets)
