"""Decides which worker holds which rank. It has no I/O and no clock."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from huygens.migration._faults import Faults
from huygens.migration._fleet import View
from huygens.migration._protocol import (
    NO_STEP,
    UNHEARD_S,
    VERSION,
    Dismissal,
    Hello,
    Plan,
    Release,
    Report,
    Worker,
    text,
)

MAX_WORKERS = 2048
_LISTEN_S = 1.0  # for the workers of a job that is already running
_ABSENT_S = 10.0  # after which a rank that never told this controller anything is presumed dead
_MIN_PATIENCE_S, _PATIENT_STEPS = 2.0, 3  # for a step's boundary
_RECONNECT_S = 5.0  # a connection that ends after a silence may have been lost to the network
_SAVERS = 2
_FENCED = "its rank was given to another process"


@dataclass
class _Known:
    hello: Hello
    heard: float
    report: Report = field(default_factory=Report)
    exited: float = math.inf  # from when it counts as dead


class Planner:
    def __init__(
        self, now: float, job: str, size: int, tell: Callable[[str], None], *, on_delay: bool
    ) -> None:
        self.plan: Plan | None = None
        self.dismissals: list[tuple[str, Dismissal]] = []  # for the caller to send, and clear
        self._job, self._size, self._tell, self._on_delay = job, size, tell, on_delay
        self._known: dict[str, _Known] = {}
        self._started = self._now = self._moved = now
        self._faults = Faults(View(), on_delay=on_delay)
        self._ranks: list[Worker | None] = []
        self._leaving: dict[int, Worker] = {}
        self._said: set[str] = set()
        self._saying: set[str] = set()

    def is_overtaken(self, hello: Hello) -> bool:
        known = self._known.get(hello.worker.id)
        return bool(known and known.hello.attempt > hello.attempt)

    def greet(self, now: float, hello: Hello) -> Dismissal | None:
        """Gives the answer to a worker that cannot stay."""
        if why := self._refusal(hello):
            self._tell(f"a worker on {hello.worker.host} is refused: {why}")
            return Dismissal(why, is_refusal=True)
        theirs = hello.plan
        if theirs and len(theirs.ranks) == self._size:
            if not self.plan:
                self._tell(f"a running job is taken over, in generation {theirs.generation}")
            if not self.plan or (theirs.job == self.plan.job and theirs.serial > self.plan.serial):
                self.plan = theirs
                for each in [each.hello for each in self._known.values() if each.hello.had_rank]:
                    if each.worker not in self._seated():
                        self._dismiss(each.worker, _FENCED)
        if hello.had_rank and hello.worker not in self._seated():
            self._tell(f"a rank that was replaced is back on {hello.worker.host}, and is turned away")
            return Dismissal(_FENCED)
        known = self._known.setdefault(hello.worker.id, _Known(hello, now))
        known.hello, known.heard, known.exited = hello, now, math.inf
        return None

    def _refusal(self, hello: Hello) -> str | None:
        model = (
            self.plan.model if self.plan else next((each.hello.model for each in self._known.values()), None)
        )
        if hello.version != VERSION:
            return f"it speaks version {hello.version}, and the controller {VERSION}"
        if model and hello.model != model:
            return "its model's parameters, or its other state, differ from those of the job"
        if hello.had_rank and hello.plan and len(hello.plan.ranks) != self._size:
            return f"its job has {len(hello.plan.ranks)} ranks, and the controller was told {self._size}"
        if hello.had_rank and hello.plan and self.plan and hello.plan.job != self.plan.job:
            return "the controller now runs another job"
        if len(self._known) >= MAX_WORKERS and hello.worker.id not in self._known:
            return f"a job takes at most {MAX_WORKERS} ranks and spares"
        return None

    def hear(self, now: float, worker: str, report: Report) -> None:
        if known := self._known.get(worker):
            if report.notice not in ("", known.report.notice):
                self._tell(f"{known.hello.worker.host}: {report.notice}")
            known.heard, known.report = now, report

    def note_exit(self, now: float, worker: str) -> None:
        """Its kernel closed the connection. Silence alone is never death: a rank may only be stalled."""
        if known := self._known.get(worker):
            known.exited = now + _RECONNECT_S * (now - known.heard > UNHEARD_S)

    def _seated(self) -> set[Worker]:
        return {*filter(None, self.plan.ranks), *self.plan.leaving.values()} if self.plan else set()

    def _report(self, worker: Worker | None) -> Report:
        return self._known[worker.id].report if worker and worker.id in self._known else Report()

    def _say(self, words: str) -> None:
        """Once, for as long as it stays true."""
        if words not in self._said | self._saying:
            self._tell(words)
        self._saying.add(words)

    def _dismiss(self, worker: Worker, why: str) -> None:
        self._known.pop(worker.id, None)
        self.dismissals.append((worker.id, Dismissal(text(why))))

    def _spares(self, others: Iterable[Worker | None]) -> list[Worker]:
        taken, others = {*self._ranks, *self._leaving.values()}, list(others)
        free = [
            each
            for each in self._known.values()
            if each.hello.worker not in taken and each.exited == math.inf
        ]
        free.sort(key=lambda each: (each.hello.is_spare, each.hello.worker.host))
        return [
            each.hello.worker
            for each in free
            if self._now - each.heard < UNHEARD_S and self._faults.is_fit(each.hello.worker, others)
        ]

    def review(self, now: float, view: View) -> None:
        self._now, self._faults = now, Faults(view, on_delay=self._on_delay)
        if now - self._started < _LISTEN_S:
            return
        if not self.plan:
            self._found(view)
        elif not self.plan.is_over and (plan := self._revised(self.plan, view)) != self.plan:
            self.plan = replace(plan, serial=plan.serial + 1)
        seated = self._seated()
        self._known = {
            key: each for key, each in self._known.items() if each.exited > now or each.hello.worker in seated
        }
        self._said, self._saying = self._saying, set()

    def _found(self, view: View) -> None:
        ranks: list[Worker] = []
        for each in self._spares(()):
            if not self._known[each.id].hello.is_spare and not self._faults.cut_from(each, ranks):
                ranks.append(each)
        if len(ranks) < self._size:
            there = sum(not each.hello.is_spare for each in self._known.values())
            doubt = f": {view.doubt}" if view.doubt else ""
            unfit = f", but only {len(ranks)} on hosts known to be healthy{doubt}" * (there >= self._size)
            self._say(f"waiting for {self._size} ranks: {there} have joined{unfit}")
        else:
            self.plan = Plan(
                self._job, self._known[ranks[0].id].hello.model, 1, 1, tuple(ranks[: self._size])
            )

    def _revised(self, plan: Plan, view: View) -> Plan:
        self._ranks, self._leaving = list(plan.ranks), dict(plan.leaving)
        waiting = self._remove_lost(plan) or self._mend_cuts()
        self._fill()
        if (tuple(self._ranks), self._leaving) != (plan.ranks, plan.leaving):
            plan = self._next_generation(plan, broken=plan.generation)
        plan = self._heed_failures(plan)
        if vacant := [str(rank) for rank, each in enumerate(self._ranks) if not each]:
            waiting = f"no spare on a host known to be healthy can take rank {', '.join(vacant)}"
            waiting += f" ({view.doubt})" * bool(view.doubt)
        elif not plan.release:
            plan, hitch = self._released(plan)
            waiting = waiting or hitch
        elif all(self._report(each).joined == plan.generation for each in self._ranks):
            plan = self._while_training(plan)
        if waiting:
            self._say(f"the job waits: {waiting}")
        savers = [rank for rank, each in enumerate(self._ranks) if self._report(each).step != NO_STEP]
        has_trained = plan.has_trained or any(self._report(each).step > 0 for each in self._ranks)
        return replace(
            plan,
            waiting=text(waiting),
            savers=tuple(savers[:_SAVERS] * bool(waiting)),
            has_trained=has_trained,
        )

    def _next_generation(self, plan: Plan, broken: int) -> Plan:
        self._moved, ranks, leaving = self._now, tuple(self._ranks), dict(self._leaving)
        return replace(
            plan, generation=plan.generation + 1, ranks=ranks, leaving=leaving, broken=broken, release=None
        )

    def _death(self, plan: Plan, worker: Worker) -> str | None:
        if self._faults.has_rebooted(worker):
            return f"{worker.host} has rebooted"
        if known := self._known.get(worker.id):
            return f"its process on {worker.host} has ended" if known.exited <= self._now else None
        is_missed = not plan.release and self._now - self._started > _ABSENT_S
        return f"its process on {worker.host} has not found this controller" if is_missed else None

    def _holds_state(self, worker: Worker) -> bool:
        return worker.id not in self._known or self._report(worker).step != NO_STEP

    def _remove_lost(self, plan: Plan) -> str:
        """The last replicas are never fenced while they may yet come back."""
        seats = [(rank, each) for rank, each in [*enumerate(self._ranks), *self._leaving.items()] if each]
        holders = [each for _, each in seats if self._holds_state(each) and not self._death(plan, each)]
        spared = holders if all(map(self._faults.is_down, holders)) else []
        for rank, worker in seats:
            is_down = self._faults.is_down(worker) and worker not in spared
            if why := self._death(plan, worker) or (is_down and f"{worker.host} is down"):
                self._tell(f"rank {rank} is lost: {why}")
                self._dismiss(worker, f"rank {rank} was taken from it, since {why}")
                if self._ranks[rank] == worker:
                    self._ranks[rank] = None
                else:
                    del self._leaving[rank]
        return "every replica is on a host that is down" * bool(spared)

    def _may_move(self, worker: Worker) -> bool:
        return any(each and each != worker and self._holds_state(each) for each in self._ranks)

    def _mend_cuts(self) -> str:
        """Moves the end that is cut from the most, if it can, and then the other end need not move."""
        cut_from = self._faults.cut_from
        seats = [(rank, each) for rank, each in enumerate(self._ranks) if each]
        for rank, worker in sorted(seats, key=lambda seat: (-len(cut_from(seat[1], self._ranks)), -seat[0])):
            others = (each for each in self._ranks if each != worker)
            if (
                (cuts := cut_from(worker, self._ranks))
                and self._may_move(worker)
                and (spares := self._spares(others))
            ):
                why = f"{worker.host} cannot reach {', '.join(cuts)}"
                self._tell(f"rank {rank} moves to {spares[0].host} at once: {why}")
                self._dismiss(worker, f"rank {rank} was taken from it, since {why}")
                self._ranks[rank] = spares[0]
        for worker in filter(None, self._ranks):
            if cuts := cut_from(worker, self._ranks):
                return f"{worker.host} cannot reach {', '.join(cuts)}, and no spare can take either end"
        return ""

    def _fill(self) -> None:
        for rank in [rank for rank, each in enumerate(self._ranks) if not each]:
            spare = next(iter(self._spares(self._ranks)), None) or self._leaving.pop(rank, None)
            if spare:
                self._tell(f"rank {rank} goes to {spare.host}")
                self._ranks[rank] = spare
        for rank, worker in list(self._leaving.items()):  # it may now have the only replica
            if (heir := self._ranks[rank]) and not self._may_move(heir) and self._holds_state(worker):
                self._dismiss(heir, "the rank that it was to take has to stay where it is")
                self._ranks[rank] = self._leaving.pop(rank)

    def _heed_failures(self, plan: Plan) -> Plan:
        reports = [self._report(each) for each in [*self._ranks, *self._leaving.values()]]
        worst = max(reports, key=lambda each: each.failed)
        if worst.failed >= plan.generation:
            self._tell(f"a collective of generation {plan.generation} failed: {worst.error}")
            return self._next_generation(plan, broken=plan.generation)
        patience_s = _MIN_PATIENCE_S + _PATIENT_STEPS * max(each.step_s for each in reports)
        is_overdue = not plan.release and self._now - self._moved > patience_s
        return replace(plan, broken=max(plan.broken, worst.failed, (plan.generation - 1) * is_overdue))

    def _released(self, plan: Plan) -> tuple[Plan, str]:
        reports = [self._report(each) for each in self._ranks]
        if any(each.ready != plan.generation for each in reports):
            return plan, ""
        step, saved = max(each.step for each in reports), [each.checkpoint for each in reports]
        if step != NO_STEP:
            donors = tuple(rank for rank, each in enumerate(reports) if each.step == step)
            release = Release(step, "live", donors, ())
        elif max(saved) != NO_STEP:
            release = Release(max(saved), "checkpoint", (saved.index(max(saved)),), ())
        elif plan.has_trained:
            return plan, "every replica is lost, and no worker can read a checkpoint"
        else:
            release = Release(0, "fresh", (0,), ())
        blank = [
            rank for rank, each in enumerate(reports) if each.step == NO_STEP and rank not in release.donors
        ]
        for rank, worker in self._leaving.items():
            self._dismiss(worker, f"rank {rank} has moved to another host")
        origin = "from a checkpoint" if release.source == "checkpoint" else f"at step {release.step}"
        hosts = " ".join(dict.fromkeys(each.host for each in self._ranks if each))
        self._tell(f"generation {plan.generation} begins {origin}, on {hosts}")
        return replace(plan, release=replace(release, receivers=tuple(blank)), leaving={}), ""

    def _while_training(self, plan: Plan) -> Plan:
        done = [self._report(each).is_done for each in self._ranks]
        if all(done):
            self._tell(f"the job has finished, at step {self._report(self._ranks[0]).step}")
            return replace(plan, is_over=True)
        for rank, worker in enumerate(self._ranks):
            if (
                any(done)
                or not worker
                or not (why := self._faults.ailment(worker))
                or not self._may_move(worker)
            ):
                continue
            if spares := self._spares(each for each in self._ranks if each != worker):
                self._tell(f"rank {rank} moves to {spares[0].host} after this step: {why}")
                self._leaving[rank], self._ranks[rank] = worker, spares[0]
            else:
                self._say(f"rank {rank} stays for want of a spare, though {why}")
        return self._next_generation(plan, plan.broken) if self._leaving else plan
