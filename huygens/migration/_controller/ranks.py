"""Changes which worker holds which rank, in the course of one review."""

from collections.abc import Callable, Iterable

from huygens.migration._controller.faults import Faults
from huygens.migration._controller.workers import Workers
from huygens.migration._protocol import Cause, Dismissal, Plan, Worker, printable


class Ranks:
    def __init__(
        self, now: float, plan: Plan, workers: Workers, faults: Faults, log: Callable[[str], None]
    ) -> None:
        self.holders, self.leaving = list(plan.ranks), dict(plan.leaving)
        self.dismissals: list[tuple[Worker, Dismissal]] = []
        self.moves: list[Cause] = []
        self._now, self._workers, self._faults, self._log = now, workers, faults, log

    def assigned(self) -> list[tuple[int, Worker]]:
        return [(rank, each) for rank, each in [*enumerate(self.holders), *self.leaving.items()] if each]

    def spares(self, replacing: Worker | None = None) -> list[Worker]:
        taken = {*self.holders, *self.leaving.values(), *(each for each, _ in self.dismissals)}
        others = [each for each in self.holders if each != replacing]
        idle = (each.worker for each in self._workers.idle(self._now, taken))
        return [each for each in idle if self._faults.is_eligible(each, others)]

    def may_move(self, worker: Worker) -> bool:
        return any(each and each != worker and self._workers.holds_state(each) for each in self.holders)

    def take(self, rank: int, worker: Worker, cause: Cause, why: str) -> None:
        """Takes a rank away at once."""
        self._log(f"rank {rank} is lost: {why}")
        why = printable(f"rank {rank} was taken from it: {why}")
        self.dismissals.append((worker, Dismissal(why, is_refusal=cause == "error", is_hung=cause == "hung")))
        if self.holders[rank] == worker:
            self.holders[rank] = None
            self.moves.append(cause)
        else:
            del self.leaving[rank]

    def remove_down(self) -> str:
        """The last holders of any state are never fenced, since their hosts may come back."""
        holding = [each for _, each in self.assigned() if self._workers.holds_state(each)]
        protected = holding if all(map(self._faults.is_down, holding)) else []
        for rank, worker in self.assigned():
            if self._faults.is_down(worker) and worker not in protected:
                self.take(rank, worker, "lost", f"{worker.host} is down")
        return "every rank is on a host that is down" * bool(protected)

    def avoid_down_paths(self) -> str:
        """Moves one end of each path that is down, starting with the rank that reaches the fewest others."""
        unreachable = self._faults.unreachable_hosts
        slots = [(rank, each) for rank, each in enumerate(self.holders) if each]
        slots.sort(key=lambda item: (-len(unreachable(item[1], self.holders)), -item[0]))
        for rank, worker in slots:
            if (
                (hosts := unreachable(worker, self.holders))
                and not self._faults.is_cut_by_fabric(worker, hosts)
                and self.may_move(worker)
                and (spares := self.spares(worker))
            ):
                self.take(rank, worker, "unreachable", f"{worker.host} cannot reach {', '.join(hosts)}")
                self._give(rank, spares[0])
        for worker in filter(None, self.holders):
            if hosts := unreachable(worker, self.holders):
                is_fabric = self._faults.is_cut_by_fabric(worker, hosts)
                why = "the fabric is at fault" if is_fabric else "no spare can take either end"
                return f"{worker.host} cannot reach {', '.join(hosts)}, and {why}"
        return ""

    def _give(self, rank: int, worker: Worker) -> None:
        self._log(f"rank {rank} goes to {worker.host}")
        self.holders[rank] = worker

    def vacant(self) -> list[int]:
        return [rank for rank, each in enumerate(self.holders) if not each]

    def fill_vacancies(self) -> None:
        for rank in self.vacant():
            if spare := next(iter(self.spares()), None) or self.leaving.pop(rank, None):
                self._give(rank, spare)

    def plan_moves(self) -> Iterable[str]:
        """For moves that can wait for the end of a step. Yields why any rank has to stay."""
        for rank, worker in enumerate(self.holders):
            if not worker or rank in self.leaving:
                continue
            is_preempted = self._workers.report(worker).is_preempted
            why = f"its process on {worker.host} got SIGTERM" if is_preempted else None
            if not (why := why or self._faults.reason_to_move(worker)):
                continue
            if spares := self.spares(worker):
                self._log(f"rank {rank} moves to {spares[0].host} between two steps: {why}")
                self.leaving[rank], self.holders[rank] = worker, spares[0]
                self.moves.append("planned")
            else:
                yield f"rank {rank} stays because there is no spare, although {why}"

    def release_leaving(self) -> None:
        for rank, worker in self.leaving.items():
            self.dismissals.append((worker, Dismissal(f"rank {rank} has moved to another process")))
        self.leaving = {}
