"""Names the ranks that others wait for: those that hang, have left their loop, or are steadily slow."""

import math
from collections.abc import Callable, Sequence
from statistics import median_high
from typing import NamedTuple

from huygens._units import some
from huygens.migration._protocol import SILENCE_TIMEOUT_S, WorkerReport

_NAMED_S, _NAMED_STEPS = 3.0, 3  # a wait beyond both is logged
_HANG_STEPS, _HANG_LONGEST = 10, 2  # the limit, in usual steps and in the longest step
_LEFT_S = 2.0  # for which others wait, before it is sure that they are not about to leave too
_SLOW_SHARE, _SLOW_S, _SLOW_STEPS = 0.25, 10.0, 10  # of a step, and for how long


class RankStatus(NamedTuple):
    host: str
    report: WorkerReport
    age_s: float


class Hang(NamedTuple):
    rank: int
    why: str
    has_left: bool = False


class LateRanks:
    def __init__(self, log: Callable[[str], None], min_hang_s: float) -> None:
        self.lateness_s: list[float] = []
        self._log, self._min_hang_s = log, min_hang_s
        self._longest_s = 0.0
        self._active_at: dict[int, tuple[int, float]] = {}  # each rank's count, and when it last changed
        self._named: dict[int, int] = {}  # the step in which each was last named
        self._moved: dict[int, int] = {}
        self._slow_since: dict[int, tuple[float, int]] = {}

    def note_moved(self, rank: int, step: int) -> None:
        """If its spare takes as long, the trainer's own work is the cause. So the next limit is longer."""
        self._moved[rank], self._min_hang_s = step, 2 * self._min_hang_s

    def review(self, now: float, ranks: Sequence[RankStatus]) -> list[Hang]:
        """Returns the ranks that should be moved."""
        for rank, each in enumerate(ranks):
            self._longest_s = max(self._longest_s, each.report.progress.longest_s)
            if self._active_at.get(rank, (None,))[0] != each.report.progress.activity:
                self._active_at[rank] = each.report.progress.activity, now
        step_s = median_high(each.report.progress.step_s for each in ranks)
        self._find_stragglers(now, ranks, step_s)
        heard = {rank: each.report for rank, each in enumerate(ranks) if each.age_s < SILENCE_TIMEOUT_S}
        waiting = {rank: each.progress for rank, each in heard.items() if each.progress.collective}
        left = [rank for rank, each in enumerate(ranks) if each.report.has_left]
        if not (staying := [each for rank, each in waiting.items() if rank not in left]):
            return []
        longest = max(staying, key=lambda each: each.waiting_s)
        if left:
            why = "it has left its loop at step {}, while other ranks wait for it in " + longest.collective
            hangs = [Hang(rank, why.format(ranks[rank].report.step), has_left=True) for rank in left]
            return hangs if longest.waiting_s > _LEFT_S else []
        late = sorted(heard.keys() - waiting.keys() or set(range(len(ranks))) - heard.keys())
        step, hangs = max(each.report.step for each in ranks), []
        if not late and min(each.waiting_s for each in staying) > self._limit_s(step_s):
            places = some([f"{rank} in {each.collective}" for rank, each in waiting.items()])
            self._name(-1, step, f"every rank waits, so their collectives may not match: {places}")
        for rank in late:
            wait_s = min(longest.waiting_s, now - self._active_at[rank][1])
            where = heard[rank].progress.where if rank in heard else ""
            why = f"other ranks have waited {wait_s:.0f} s for it in {longest.collective}, at step {step}. "
            why += f"It is at {where}" if where else "Its process does not answer"
            if wait_s > max(_NAMED_S, _NAMED_STEPS * step_s):
                self._name(rank, step, f"rank {rank} on {ranks[rank].host} is late: {why}")
            if wait_s > self._limit_s(step_s) and self._moved.get(rank) != step:
                hangs.append(Hang(rank, why))
        return hangs if 2 * len(late) <= len(ranks) else []  # or they share a cause, such as their storage

    def _limit_s(self, step_s: float) -> float:
        """There is none for the first step, which may compile the model."""
        if not self._longest_s:
            return math.inf
        return max(self._min_hang_s, _HANG_STEPS * step_s, _HANG_LONGEST * self._longest_s)

    def _name(self, rank: int, step: int, message: str) -> None:
        if self._named.get(rank) != step:
            self._named[rank] = step
            self._log(message)

    def _find_stragglers(self, now: float, ranks: Sequence[RankStatus], step_s: float) -> None:
        """A rank is late by as much as it waits less than the others do."""
        waits_s = [each.report.progress.waited_s for each in ranks]
        usual_s = median_high(waits_s)
        self.lateness_s = [max(usual_s - each, 0.0) for each in waits_s]
        for rank, (status, late_s) in enumerate(zip(ranks, self.lateness_s, strict=True)):
            if late_s <= _SLOW_SHARE * step_s:
                if late_s <= _SLOW_SHARE * step_s / 2:
                    self._slow_since.pop(rank, None)
                continue
            since, step = self._slow_since.setdefault(rank, (now, status.report.step))
            if now - since >= _SLOW_S and status.report.step - step >= _SLOW_STEPS:
                self._slow_since[rank] = math.inf, step
                self._log(
                    f"rank {rank} on {status.host} is a straggler: the others wait {late_s * 1000:.0f} ms "
                    f"for it in each step of {step_s * 1000:.0f} ms. Drain its host to move it"
                )
