"""Decides when a trainer's exception ends the job, and when its rank just moves to a spare."""

from collections import defaultdict

from huygens.migration._protocol import Raised

_MAX_GENERATIONS = 3  # in which one line may raise
_MAX_DEATHS = 3  # of one rank, at one step


class TrainerErrors:
    """Several ranks that raise together may share a bad host, so they count once."""

    def __init__(self) -> None:
        self._last_steps: dict[int, int] = {}
        self._deaths: dict[int, list[int]] = defaultdict(list)
        self._generations: dict[str, set[int]] = defaultdict(set)

    def is_repeated_death(self, rank: int, job_step: int) -> bool:
        """For a process that ended without an exception, as by a crash or for want of memory."""
        self._deaths[rank] = [each for each in self._deaths[rank] if job_step <= each + 1] + [job_step]
        return len(self._deaths[rank]) >= _MAX_DEATHS

    def is_repeat(self, rank: int, job_step: int, generation: int, raised: Raised) -> bool:
        """Whether this rank has already failed to get past the step, or the line keeps failing."""
        last_step, self._last_steps[rank] = self._last_steps.get(rank), job_step
        self._generations[raised.where].add(generation)
        is_stuck = last_step is not None and job_step <= last_step + 1  # ranks may be a step apart
        return is_stuck or len(self._generations[raised.where]) >= _MAX_GENERATIONS
