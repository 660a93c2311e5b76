"""Decides which worker holds which rank. It has no I/O and no clock."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from huygens.migration._controller.faults import Faults
from huygens.migration._controller.mesh_monitor import MeshView
from huygens.migration._protocol import (
    NO_STEP,
    SILENCE_TIMEOUT_S,
    VERSION,
    Dismissal,
    Hello,
    Plan,
    StartPoint,
    Worker,
    WorkerReport,
    printable,
)

MAX_WORKERS = 2048
_STARTUP_WAIT_S = 1.0  # lets the workers of a running job reconnect before anything is decided
_ABSENT_S = 10.0  # after which a rank that never connected to this controller is presumed dead
_MOVE_TIMEOUT_S, _MOVE_TIMEOUT_STEPS = 2.0, 3  # how long a planned move waits for a step to end
_RECONNECT_S = 5.0  # a connection that ends after a silence may have been lost to the network
_SAVERS = 2
_RANK_REASSIGNED = "its rank was given to another process"


@dataclass
class _WorkerRecord:
    hello: Hello
    last_heard: float
    report: WorkerReport = field(default_factory=WorkerReport)
    exited: float = math.inf  # the time from which it counts as dead


class Planner:
    def __init__(
        self, now: float, job: str, size: int, log: Callable[[str], None], *, on_delay: bool
    ) -> None:
        self.plan: Plan | None = None
        self.dismissals: list[tuple[str, Dismissal]] = []  # for the caller to send, and clear
        self._job, self._size, self._log, self._on_delay = job, size, log, on_delay
        self._workers: dict[str, _WorkerRecord] = {}
        self._started = self._now = self._generation_began = now
        self._faults = Faults(MeshView(), on_delay=on_delay)
        self._ranks: list[Worker | None] = []
        self._leaving: dict[int, Worker] = {}
        self._logged_before: set[str] = set()
        self._logged_now: set[str] = set()

    def is_stale_hello(self, hello: Hello) -> bool:
        record = self._workers.get(hello.worker.id)
        return bool(record and record.hello.attempt > hello.attempt)

    def on_hello(self, now: float, hello: Hello) -> Dismissal | None:
        """Registers a worker, or returns why it cannot join."""
        if why := self._refusal(hello):
            self._log(f"a worker on {hello.worker.host} is refused: {why}")
            return Dismissal(why, is_refusal=True)
        theirs = hello.plan
        if theirs and len(theirs.ranks) == self._size:
            if not self.plan:
                self._log(f"a running job is taken over, in generation {theirs.generation}")
            if not self.plan or (theirs.job == self.plan.job and theirs.serial > self.plan.serial):
                self.plan = theirs
                for each in [each.hello for each in self._workers.values() if each.hello.had_rank]:
                    if each.worker not in self._assigned():
                        self._dismiss(each.worker, _RANK_REASSIGNED)
        if hello.had_rank and hello.worker not in self._assigned():
            self._log(f"a rank that was replaced is back on {hello.worker.host}, and is refused")
            return Dismissal(_RANK_REASSIGNED)
        record = self._workers.setdefault(hello.worker.id, _WorkerRecord(hello, now))
        record.hello, record.last_heard, record.exited = hello, now, math.inf
        return None

    def _refusal(self, hello: Hello) -> str | None:
        models = (each.hello.model for each in self._workers.values())
        model = self.plan.model if self.plan else next(models, None)
        if hello.version != VERSION:
            return f"it uses protocol version {hello.version}, and the controller {VERSION}"
        if model and hello.model != model:
            return "its model's parameters, or its other state, differ from those of the job"
        if hello.had_rank and hello.plan and len(hello.plan.ranks) != self._size:
            return f"its job has {len(hello.plan.ranks)} ranks, and the controller was told {self._size}"
        if hello.had_rank and hello.plan and self.plan and hello.plan.job != self.plan.job:
            return "the controller now runs another job"
        if len(self._workers) >= MAX_WORKERS and hello.worker.id not in self._workers:
            return f"a job takes at most {MAX_WORKERS} ranks and spares"
        return None

    def on_report(self, now: float, worker: str, report: WorkerReport) -> None:
        if record := self._workers.get(worker):
            if report.notice not in ("", record.report.notice):
                self._log(f"{record.hello.worker.host}: {report.notice}")
            record.last_heard, record.report = now, report

    def on_exit(self, now: float, worker: str) -> None:
        """Its kernel closed the connection. Silence alone never counts: a rank may only be stalled."""
        if record := self._workers.get(worker):
            record.exited = now + _RECONNECT_S * (now - record.last_heard > SILENCE_TIMEOUT_S)

    def _assigned(self) -> set[Worker]:
        return {*filter(None, self.plan.ranks), *self.plan.leaving.values()} if self.plan else set()

    def _report(self, worker: Worker | None) -> WorkerReport:
        return self._workers[worker.id].report if worker and worker.id in self._workers else WorkerReport()

    def _log_once(self, message: str) -> None:
        """Logs a message, unless the previous review logged it too."""
        if message not in self._logged_before | self._logged_now:
            self._log(message)
        self._logged_now.add(message)

    def _dismiss(self, worker: Worker, why: str) -> None:
        self._workers.pop(worker.id, None)
        self.dismissals.append((worker.id, Dismissal(printable(why))))

    def _spares(self, others: Iterable[Worker | None]) -> list[Worker]:
        taken, others = {*self._ranks, *self._leaving.values()}, list(others)
        free = [
            each
            for each in self._workers.values()
            if each.hello.worker not in taken and each.exited == math.inf
        ]
        free.sort(key=lambda each: (each.hello.is_spare, each.hello.worker.host))
        return [
            each.hello.worker
            for each in free
            if self._now - each.last_heard < SILENCE_TIMEOUT_S
            and self._faults.is_eligible(each.hello.worker, others)
        ]

    def review(self, now: float, view: MeshView) -> None:
        self._now, self._faults = now, Faults(view, on_delay=self._on_delay)
        if now - self._started < _STARTUP_WAIT_S:
            return
        if not self.plan:
            self._create_plan(view)
        elif not self.plan.is_over and (plan := self._revised(self.plan, view)) != self.plan:
            self.plan = replace(plan, serial=plan.serial + 1)
        assigned = self._assigned()
        self._workers = {
            key: each
            for key, each in self._workers.items()
            if each.exited > now or each.hello.worker in assigned
        }
        self._logged_before, self._logged_now = self._logged_now, set()

    def _create_plan(self, view: MeshView) -> None:
        ranks: list[Worker] = []
        for each in self._spares(()):
            if not self._workers[each.id].hello.is_spare and not self._faults.unreachable_hosts(each, ranks):
                ranks.append(each)
        if len(ranks) < self._size:
            joined = sum(not each.hello.is_spare for each in self._workers.values())
            reason = f": {view.unknown_reason}" if view.unknown_reason else ""
            unfit = f", but only {len(ranks)} on hosts known to be healthy{reason}" * (joined >= self._size)
            self._log_once(f"waiting for {self._size} ranks: {joined} have joined{unfit}")
        else:
            self.plan = Plan(
                self._job, self._workers[ranks[0].id].hello.model, 1, 1, tuple(ranks[: self._size])
            )

    def _revised(self, plan: Plan, view: MeshView) -> Plan:
        self._ranks, self._leaving = list(plan.ranks), dict(plan.leaving)
        waiting = self._remove_lost(plan) or self._avoid_down_paths()
        self._fill_vacancies()
        if (tuple(self._ranks), self._leaving) != (plan.ranks, plan.leaving):
            plan = self._next_generation(plan, broken=plan.generation)
        plan = self._handle_failures(plan)
        if vacant := [str(rank) for rank, each in enumerate(self._ranks) if not each]:
            waiting = f"no spare on a host known to be healthy can take rank {', '.join(vacant)}"
            waiting += f" ({view.unknown_reason})" * bool(view.unknown_reason)
        elif not plan.release:
            plan, obstacle = self._start_if_ready(plan)
            waiting = waiting or obstacle
        elif all(self._report(each).joined == plan.generation for each in self._ranks):
            plan = self._while_training(plan)
        if waiting:
            self._log_once(f"the job waits: {waiting}")
        savers = [rank for rank, each in enumerate(self._ranks) if self._report(each).step != NO_STEP]
        has_trained = plan.has_trained or any(self._report(each).step > 0 for each in self._ranks)
        return replace(
            plan,
            waiting=printable(waiting),
            savers=tuple(savers[:_SAVERS] * bool(waiting)),
            has_trained=has_trained,
        )

    def _next_generation(self, plan: Plan, broken: int) -> Plan:
        self._generation_began, ranks, leaving = self._now, tuple(self._ranks), dict(self._leaving)
        return replace(
            plan, generation=plan.generation + 1, ranks=ranks, leaving=leaving, broken=broken, release=None
        )

    def _exit_reason(self, plan: Plan, worker: Worker) -> str | None:
        if self._faults.has_rebooted(worker):
            return f"{worker.host} has rebooted"
        if record := self._workers.get(worker.id):
            return f"its process on {worker.host} has ended" if record.exited <= self._now else None
        is_absent = not plan.release and self._now - self._started > _ABSENT_S
        return f"its process on {worker.host} has not found this controller" if is_absent else None

    def _holds_state(self, worker: Worker) -> bool:
        return worker.id not in self._workers or self._report(worker).step != NO_STEP

    def _remove_lost(self, plan: Plan) -> str:
        """The last replicas are never fenced while their hosts may still come back."""
        slots = [(rank, each) for rank, each in [*enumerate(self._ranks), *self._leaving.items()] if each]
        holders = [each for _, each in slots if self._holds_state(each) and not self._exit_reason(plan, each)]
        protected = holders if all(map(self._faults.is_down, holders)) else []
        for rank, worker in slots:
            is_down = self._faults.is_down(worker) and worker not in protected
            if why := self._exit_reason(plan, worker) or (is_down and f"{worker.host} is down"):
                self._log(f"rank {rank} is lost: {why}")
                self._dismiss(worker, f"rank {rank} was taken from it, since {why}")
                if self._ranks[rank] == worker:
                    self._ranks[rank] = None
                else:
                    del self._leaving[rank]
        return "every replica is on a host that is down" * bool(protected)

    def _may_move(self, worker: Worker) -> bool:
        return any(each and each != worker and self._holds_state(each) for each in self._ranks)

    def _avoid_down_paths(self) -> str:
        """Moves one end of each path that is down, starting with the rank that reaches the fewest others."""
        unreachable = self._faults.unreachable_hosts
        slots = [(rank, each) for rank, each in enumerate(self._ranks) if each]
        for rank, worker in sorted(
            slots, key=lambda item: (-len(unreachable(item[1], self._ranks)), -item[0])
        ):
            others = (each for each in self._ranks if each != worker)
            if (
                (hosts := unreachable(worker, self._ranks))
                and not self._faults.is_cut_by_fabric(worker, hosts)
                and self._may_move(worker)
                and (spares := self._spares(others))
            ):
                why = f"{worker.host} cannot reach {', '.join(hosts)}"
                self._log(f"rank {rank} moves to {spares[0].host} at once: {why}")
                self._dismiss(worker, f"rank {rank} was taken from it, since {why}")
                self._ranks[rank] = spares[0]
        for worker in filter(None, self._ranks):
            if hosts := unreachable(worker, self._ranks):
                is_fabric = self._faults.is_cut_by_fabric(worker, hosts)
                why = "the fabric is at fault" if is_fabric else "no spare can take either end"
                return f"{worker.host} cannot reach {', '.join(hosts)}, and {why}"
        return ""

    def _fill_vacancies(self) -> None:
        for rank in [rank for rank, each in enumerate(self._ranks) if not each]:
            spare = next(iter(self._spares(self._ranks)), None) or self._leaving.pop(rank, None)
            if spare:
                self._log(f"rank {rank} goes to {spare.host}")
                self._ranks[rank] = spare
        for rank, worker in list(self._leaving.items()):  # it may now have the only replica
            if (spare := self._ranks[rank]) and not self._may_move(spare) and self._holds_state(worker):
                self._dismiss(spare, "the rank that it was to take has to stay where it is")
                self._ranks[rank] = self._leaving.pop(rank)

    def _handle_failures(self, plan: Plan) -> Plan:
        reports = [self._report(each) for each in [*self._ranks, *self._leaving.values()]]
        last_failed = max(reports, key=lambda each: each.failed)
        if last_failed.failed >= plan.generation:
            self._log(f"a collective of generation {plan.generation} failed: {last_failed.error}")
            return self._next_generation(plan, broken=plan.generation)
        timeout_s = _MOVE_TIMEOUT_S + _MOVE_TIMEOUT_STEPS * max(each.step_s for each in reports)
        is_overdue = not plan.release and self._now - self._generation_began > timeout_s
        return replace(plan, broken=max(plan.broken, last_failed.failed, (plan.generation - 1) * is_overdue))

    def _start_if_ready(self, plan: Plan) -> tuple[Plan, str]:
        reports = [self._report(each) for each in self._ranks]
        if any(each.ready != plan.generation for each in reports):
            return plan, ""
        step, saved = max(each.step for each in reports), [each.checkpoint for each in reports]
        if step != NO_STEP:
            donors = tuple(rank for rank, each in enumerate(reports) if each.step == step)
            release = StartPoint(step, "live", donors, ())
        elif max(saved) != NO_STEP:
            release = StartPoint(max(saved), "checkpoint", (saved.index(max(saved)),), ())
        elif plan.has_trained:
            return plan, "every replica is lost, and no worker can read a checkpoint"
        else:
            release = StartPoint(0, "fresh", (0,), ())
        receivers = [
            rank for rank, each in enumerate(reports) if each.step == NO_STEP and rank not in release.donors
        ]
        for rank, worker in self._leaving.items():
            self._dismiss(worker, f"rank {rank} has moved to another host")
        origin = "from a checkpoint" if release.source == "checkpoint" else f"at step {release.step}"
        hosts = " ".join(dict.fromkeys(each.host for each in self._ranks if each))
        self._log(f"generation {plan.generation} begins {origin}, on {hosts}")
        return replace(plan, release=replace(release, receivers=tuple(receivers)), leaving={}), ""

    def _while_training(self, plan: Plan) -> Plan:
        done = [self._report(each).is_done for each in self._ranks]
        if all(done):
            self._log(f"the job has finished, at step {self._report(self._ranks[0]).step}")
            return replace(plan, is_over=True)
        for rank, worker in enumerate(self._ranks):
            if (
                any(done)
                or not worker
                or not (why := self._faults.reason_to_move(worker))
                or not self._may_move(worker)
            ):
                continue
            if spares := self._spares(each for each in self._ranks if each != worker):
                self._log(f"rank {rank} moves to {spares[0].host} after this step: {why}")
                self._leaving[rank], self._ranks[rank] = worker, spares[0]
            else:
                self._log_once(f"rank {rank} stays because there is no spare, although {why}")
        return self._next_generation(plan, plan.broken) if self._leaving else plan
