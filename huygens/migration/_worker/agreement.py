"""Checks that the ranks which had the same state still have. See docs/internals/migration.md."""

import logging

import msgspec

from huygens.migration._backend.generation import Generation
from huygens.migration._errors import MigrationError
from huygens.migration._state import checksums
from huygens.migration._state.capture import Capture
from huygens.migration._state.training_state import TrainingState
from huygens.migration._state.votes import Agreement

log = logging.getLogger("huygens.migration")

_MAX_STEPS_APART = 1024


class AgreementCheck:
    """It runs one step after each start or move, and then ever more rarely."""

    def __init__(self, state: TrainingState, *, are_all_replicas: bool) -> None:
        self._state, self._are_all_replicas = state, are_all_replicas
        self._due_in = self._steps_apart = 1

    def restart(self) -> None:
        self._due_in = self._steps_apart = 1

    @staticmethod
    def _gather(generation: Generation, own: list[int]) -> list[list[int]]:
        rows = generation.gather(msgspec.msgpack.encode(own), "the check of the replicas")
        return [msgspec.msgpack.decode(each, type=list[int]) for each in rows]

    def first(self, generation: Generation, capture: Capture) -> Agreement:
        """Buffers count only here, before the passes make them differ."""
        own = [*self._state.checksums(capture), checksums.of_state(self._state.buffers.constant())]
        return Agreement.of(
            [own] * generation.size if self._are_all_replicas else self._gather(generation, own)
        )

    def check(
        self, generation: Generation, capture: Capture, before: Agreement, step: int, *, is_last: bool
    ) -> Agreement:
        self._due_in -= 1
        if self._due_in > 0 and not is_last:
            return before
        self._due_in, self._steps_apart = self._steps_apart, min(2 * self._steps_apart, _MAX_STEPS_APART)
        after = before.refined(self._gather(generation, self._state.checksums(capture)))
        if difference := before.first_difference(after):
            part, one, other = difference
            what = f"{'settings' if part % 2 else 'tensors'} of {self._state.names[part // 2]}"
            message = f"ranks {one} and {other} no longer agree on the {what}, at step {step}"
            if before.has_moved and (self._are_all_replicas or before.is_settled):
                raise MigrationError(
                    f"{message}, after a move. The trainer has state that was not passed to Job, such as a "
                    "counter of its own: use job.step, or give that state a state_dict"
                )
            if self._are_all_replicas:
                raise MigrationError(
                    f"{message}: change them only after average_gradients, and alike on all ranks"
                )
            if before.is_settled and generation.rank == other:
                log.warning("huygens: %s. Each is now backed up separately", message)
        return after
