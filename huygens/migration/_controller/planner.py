"""Makes each plan from the last, the workers' reports and the mesh's view. It has no I/O and no clock."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from huygens.migration._controller.faults import Faults
from huygens.migration._controller.late_ranks import LateRanks, RankStatus
from huygens.migration._controller.mesh_monitor import MeshView
from huygens.migration._controller.metrics import Figures
from huygens.migration._controller.ranks import Ranks
from huygens.migration._controller.start_point import latest_whole, start_point
from huygens.migration._controller.trainer_errors import TrainerErrors
from huygens.migration._controller.workers import Workers
from huygens.migration._protocol import (
    NO_STEP,
    Cause,
    Dismissal,
    Hello,
    Plan,
    Raised,
    Worker,
    WorkerReport,
    printable,
)

MAX_WORKERS = 2048
_STARTUP_WAIT_S = 1.0  # lets the workers of a running job reconnect before anything is decided
_ABSENT_S = 10.0  # after which a rank that never connected to this controller is presumed dead
_STOP_S, _STOP_STEPS = 2.0, 3  # how long the ranks may take to reach the end of a step
_EXIT_SHOWS_S = 0.2  # after a collective fails, by when a process that ended is known to have
_RANK_REASSIGNED = "its rank was given to another process"


class Planner:
    def __init__(
        self,
        now: float,
        job: str,
        size: int,
        log: Callable[[str], None],
        *,
        on_delay: bool,
        min_hang_s: float,
    ) -> None:
        self.plan: Plan | None = None
        self.workers = Workers()
        self.dismissals: list[tuple[str, Dismissal]] = []  # for the caller to send, and clear
        self._job, self._size, self._log, self._on_delay = job, size, log, on_delay
        self._started = self._now = self._changed_at = now
        self._view, self._faults = MeshView(), Faults(MeshView(), on_delay=on_delay)
        self._late, self._errors = LateRanks(log, min_hang_s), TrainerErrors()
        self._last_error = ""  # since the job last trained
        self._is_error_repeated = False
        self._failed_at = 0, now  # the last generation in which a collective failed, and when
        self._step, self._moves, self._lost_s = 0, Counter[Cause](), dict[int, float]()
        self._logged_before: set[str] = set()
        self._logged_now: set[str] = set()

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
                for each in [each.hello for each in self.workers.records.values() if each.hello.had_rank]:
                    if each.worker not in self._assigned():
                        self._dismiss(each.worker, Dismissal(_RANK_REASSIGNED))
        if hello.had_rank and hello.worker not in self._assigned():
            self._log(f"a rank that was replaced is back on {hello.worker.host}, and is refused")
            return Dismissal(_RANK_REASSIGNED)
        self.workers.admit(now, hello)
        return None

    def _refusal(self, hello: Hello) -> str | None:
        records = self.workers.records
        model = self.plan.model if self.plan else next((each.hello.model for each in records.values()), None)
        if model and hello.model != model:
            return "its backend, its model's parameters, or its other state, differ from those of the job"
        if hello.had_rank and hello.plan and len(hello.plan.ranks) != self._size:
            return f"its job has {len(hello.plan.ranks)} ranks, and the controller was told {self._size}"
        if hello.had_rank and hello.plan and self.plan and hello.plan.job != self.plan.job:
            return "the controller now runs another job"
        if len(records) >= MAX_WORKERS and hello.worker.id not in records:
            return f"a job takes at most {MAX_WORKERS} ranks and spares"
        return None

    def on_report(self, now: float, worker: str, report: WorkerReport) -> None:
        if record := self.workers.records.get(worker):
            if report.notice not in ("", record.report.notice):
                self._log(f"{record.hello.worker.host}: {report.notice}")
            before, record.report, record.last_heard = record.report, report, now
            if report.raised and not before.raised and record.hello.worker in self._assigned():
                self._note_error(record.hello.worker, report.raised)
            self._lost_s[report.joined] = max(self._lost_s.get(report.joined, 0.0), report.progress.lost_s)

    def _note_error(self, worker: Worker, raised: Raised) -> None:
        assert self.plan
        rank, step = self._assigned()[worker], max(self._step, self.workers.report(worker).step)
        where = f" ({raised.where})" * bool(raised.where)
        self._last_error = printable(
            f"rank {rank} on {worker.host} failed at step {step}: {raised.message}{where}"
        )
        self._log(self._last_error)
        self._is_error_repeated |= self._errors.is_repeat(
            rank, step, self.workers.report(worker).joined, raised
        )

    def _assigned(self) -> dict[Worker, int]:
        slots = [*enumerate(self.plan.ranks), *self.plan.leaving.items()] if self.plan else []
        return {each: rank for rank, each in slots if each}

    def _log_once(self, message: str) -> None:
        """Logs a message, unless the previous review logged it too."""
        if message not in self._logged_before | self._logged_now:
            self._log(message)
        self._logged_now.add(message)

    def _dismiss(self, worker: Worker, dismissal: Dismissal) -> None:
        self.workers.records.pop(worker.id, None)
        self.dismissals.append((worker.id, dismissal))

    def figures(self) -> Figures:
        holders = self.plan.ranks if self.plan else (None,) * self._size
        idle = self.workers.idle(self._now, self._assigned())
        return Figures(
            self._step,
            holders.count(None),
            sum(self._faults.is_eligible(each.worker, holders) for each in idle),
            dict(self._moves),
            sum(self._lost_s.values()),
            [
                (each.host if each else "", late_s)
                for each, late_s in zip(holders, self._late.lateness_s, strict=False)
            ],
        )

    def review(self, now: float, view: MeshView) -> None:
        self._now, self._view, self._faults = now, view, Faults(view, on_delay=self._on_delay)
        if now - self._started < _STARTUP_WAIT_S:
            return
        if not self.plan:
            self._create_plan()
        elif not self.plan.is_over:
            ranks = Ranks(now, self.plan, self.workers, self._faults, self._log)
            if (plan := self._revised(self.plan, ranks)) != self.plan:
                self.plan = replace(plan, serial=plan.serial + 1)
            self._moves.update(ranks.moves)
            for worker, dismissal in ranks.dismissals:
                self._dismiss(worker, dismissal)
        self.workers.forget_exited(now, self._assigned())
        self._logged_before, self._logged_now = self._logged_now, set()

    def _create_plan(self) -> None:
        chosen: list[Worker] = []
        for each in (idle := self.workers.idle(self._now, ())):
            if not each.is_spare and self._faults.is_eligible(each.worker, chosen):
                chosen.append(each.worker)
        if len(chosen) < self._size:
            joined = sum(not each.is_spare for each in idle)
            reason = f": {self._view.unknown_reason}" if self._view.unknown_reason else ""
            unfit = f", but only {len(chosen)} on hosts known to be healthy{reason}" * (joined >= self._size)
            self._log_once(f"waiting for {self._size} ranks: {joined} have joined{unfit}")
        else:
            self.plan = Plan(self._job, idle[0].model, 1, 1, tuple(chosen[: self._size]))

    def _revised(self, plan: Plan, ranks: Ranks) -> Plan:
        self._remove_exited(plan, ranks)
        waiting = ranks.remove_down() or ranks.avoid_down_paths()
        awaits_spare = not plan.is_stopping and plan.broken < plan.generation - 1  # while the job trains on
        if not waiting and not ranks.vacant() and not awaits_spare:
            self._remove_late(ranks)
        if ending := self._ending(plan, ranks):
            return ending
        if is_filling := self._may_fill(plan, ranks):
            ranks.fill_vacancies()
        if (tuple(ranks.holders), ranks.leaving) != (plan.ranks, plan.leaving):
            plan = self._next_generation(plan, ranks, broken=plan.generation)
        plan = self._handle_failures(plan, ranks)
        if is_filling and (vacant := ranks.vacant()):
            waiting = f"no spare on a host known to be healthy can take rank {', '.join(map(str, vacant))}"
            waiting += f" ({self._view.unknown_reason})" * bool(self._view.unknown_reason)
        elif self._is_training(plan, ranks) and plan.broken < plan.generation:
            plan = self._while_training(plan, ranks)
        elif not plan.release and not ranks.vacant():
            plan = self._start_if_ready(plan, ranks)
        if waiting:
            self._log_once(f"the job waits: {waiting}")
        reports = self._reports(ranks)
        set_up = [each for each in reports if each.is_set_up]
        self._step = max([each.step for each in reports if each.step != NO_STEP], default=self._step)
        return replace(
            plan,
            waiting=printable(waiting),
            rescue_step=latest_whole(reports)[0] if waiting else NO_STEP,
            setup_from=min(set_up, key=lambda each: each.step == NO_STEP).address if set_up else None,
            has_trained=plan.has_trained or self._step > 0,
        )

    def _reports(self, ranks: Ranks) -> list[WorkerReport]:
        return [self.workers.report(each) for _, each in ranks.assigned()]

    def _is_training(self, plan: Plan, ranks: Ranks) -> bool:
        return all(self.workers.report(each).joined == plan.generation for each in ranks.holders)

    def _next_generation(self, plan: Plan, ranks: Ranks, broken: int) -> Plan:
        self._changed_at = self._now
        plan = replace(plan, ranks=tuple(ranks.holders), leaving=dict(ranks.leaving), is_stopping=False)
        return replace(plan, generation=plan.generation + 1, broken=broken, release=None)

    def _remove_exited(self, plan: Plan, ranks: Ranks) -> None:
        for rank, worker in ranks.assigned():
            record = self.workers.records.get(worker.id)
            if self._faults.has_rebooted(worker):
                ranks.take(rank, worker, "lost", f"{worker.host} has rebooted")
            elif record and record.exited <= self._now:
                cause: Cause = "error" if record.report.raised else "lost"
                ranks.take(rank, worker, cause, f"its process on {worker.host} has ended")
                is_silent = (
                    record.report.joined and not record.report.raised and not record.report.is_preempted
                )
                if is_silent and self._errors.is_repeated_death(rank, self._step):
                    self._last_error = (
                        f"each process of rank {rank} ends at step {self._step}, with no exception"
                    )
                    self._is_error_repeated = True
            elif not record and not plan.release and self._now - self._started > _ABSENT_S:
                ranks.take(
                    rank, worker, "lost", f"its process on {worker.host} has not found this controller"
                )

    def _remove_late(self, ranks: Ranks) -> None:
        holders = list(filter(None, ranks.holders))
        statuses = [
            RankStatus(each.host, self.workers.report(each), self.workers.silent_s(self._now, each))
            for each in holders
        ]
        for index, (rank, why, has_left) in enumerate(self._late.review(self._now, statuses)):
            if has_left and not statuses[rank].report.raised:
                self._note_error(holders[rank], Raised(printable(why), ""))
                ranks.take(rank, holders[rank], "error", why)
            elif not has_left and len(ranks.spares()) > index:
                self._late.note_moved(rank, self._step)
                ranks.take(rank, holders[rank], "hung", f"it hangs on {holders[rank].host}: {why}")

    def _ending(self, plan: Plan, ranks: Ranks) -> Plan | None:
        reports = self._reports(ranks)
        if self._last_error and (self._is_error_repeated or all(each.raised for each in reports)):
            why = "the error has repeated" if self._is_error_repeated else "no rank is left"
            error = printable(f"{why}: {self._last_error}")
            return replace(plan, is_over=True, error=error, broken=plan.generation)
        done = [each for each in reports if each.is_done]
        # Ranks that broke out of their loops cannot go back in, so a rank lost meanwhile is not replaced.
        is_abandoned = all(each.is_done and each.has_left for each in reports if each.step != NO_STEP)
        if done and (is_abandoned or (len(done) == self._size and self._is_training(plan, ranks))):
            self._log(f"the job has finished, at step {done[0].step}")
            return replace(plan, is_over=True)
        return None

    def _is_overdue(self, ranks: Ranks) -> bool:
        step_s = max((each.progress.step_s for each in self._reports(ranks)), default=0.0)
        return self._now - self._changed_at > _STOP_S + _STOP_STEPS * step_s

    def _may_fill(self, plan: Plan, ranks: Ranks) -> bool:
        """After an exception, no spare is spent until it is known whether the other ranks raise too."""
        if not self._last_error:
            return True
        if tuple(ranks.holders) != plan.ranks:
            return False
        return self._is_overdue(ranks) or all(each.ready == plan.generation for each in self._reports(ranks))

    def _handle_failures(self, plan: Plan, ranks: Ranks) -> Plan:
        last_failed = max(self._reports(ranks), key=lambda each: each.failed, default=WorkerReport())
        if last_failed.failed >= plan.generation:
            if self._failed_at[0] != plan.generation:
                self._failed_at = plan.generation, self._now
            if self._now - self._failed_at[1] < _EXIT_SHOWS_S:
                return replace(plan, broken=plan.generation)
            self._log(f"a collective of generation {plan.generation} failed: {last_failed.error}")
            return self._next_generation(plan, ranks, broken=plan.generation)
        if plan.is_stopping and not plan.release and self._is_overdue(ranks):
            return replace(plan, broken=max(plan.broken, plan.generation - 1))  # no step has ended in time
        return replace(plan, broken=max(plan.broken, last_failed.failed))

    def _start_if_ready(self, plan: Plan, ranks: Ranks) -> Plan:
        reports = [self.workers.report(each) for each in ranks.holders]
        leaving = [self.workers.report(each) for each in ranks.leaving.values()]
        if not plan.is_stopping and all(
            each.ready == plan.generation for each in reports if each.step == NO_STEP
        ):
            plan, self._changed_at = replace(plan, is_stopping=True), self._now
        stopped = [each for each in leaving if each.ready == plan.generation]
        if (
            any(each.ready != plan.generation for each in reports)
            or (stopped != leaving and not self._is_overdue(ranks))
            or len({each.is_set_up for each in reports}) > 1  # the others are about to replay the set-up
        ):
            return plan
        hosts = [each.host for each in ranks.holders if each]
        start = start_point(reports, stopped, [(self._view.racks.get(each, ""), each) for each in hosts])
        origin = f"at step {start.step}" if start.step != NO_STEP else "from a checkpoint"
        origin = origin if plan.has_trained or start.step != NO_STEP else "the job"
        self._log(f"generation {plan.generation} begins {origin}, on {' '.join(dict.fromkeys(hosts))}")
        return replace(plan, release=start)

    def _while_training(self, plan: Plan, ranks: Ranks) -> Plan:
        reports = self._reports(ranks)
        if not any(each.raised for each in reports):
            self._last_error = ""
        ranks.release_leaving()
        if not any(each.is_done or each.has_left for each in reports):
            for message in ranks.plan_moves():
                self._log_once(message)
        return self._next_generation(plan, ranks, plan.broken) if ranks.leaving else replace(plan, leaving={})
