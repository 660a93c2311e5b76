"""Has all ranks agree on the newest checkpoint that is intact and finite."""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import msgspec

from huygens.migration._checkpoints.archive import UnusableCheckpoint
from huygens.migration._checkpoints.store import Checkpoints, ResumeCandidate
from huygens.migration._errors import MigrationError
from huygens.migration._state.snapshot import Snapshot


class Resumed(NamedTuple):
    step: int
    reader: int | None  # the one rank that has the following, unless each has read its own part
    ranks: list[bytes]
    snapshot: Snapshot | None


_Kind = Literal["loaded", "skipped", "refused"]  # the last that any rank has counts


class _Outcome(NamedTuple):
    kind: _Kind
    message: str


def resume(
    checkpoints: Checkpoints,
    rank: int,
    gather: Callable[[bytes], list[bytes]],
    announce: Callable[[str], None],
) -> Resumed | None:
    """Every rank calls it. A single file is read by the first rank that sees it: others may have no copy."""
    untried, is_first = sorted(checkpoints.candidates()), True
    while True:
        rows = gather(msgspec.msgpack.encode(untried[-1:]))
        offers = [msgspec.msgpack.decode(row, type=list[ResumeCandidate]) for row in rows]
        if not any(offers) and is_first:
            return None
        if not any(offers):
            raise MigrationError(
                f"no checkpoint in {checkpoints.folder} can be resumed: "
                "to start from step 0, move them away or give this job another folder"
            )
        reader = offers.index(max(offers))
        (candidate,) = offers[reader]
        untried, is_first = [each for each in untried if each != candidate], False
        path, ranks, snapshot, own = checkpoints.folder / candidate.name, list[bytes](), None, None
        if reader == rank or candidate.is_sharded:
            try:
                ranks, snapshot = checkpoints.load(candidate, rank, len(rows))
                own = _Outcome("loaded", f"the job resumes from {path}, at step {candidate.step}")
            except UnusableCheckpoint as error:
                own = _Outcome("skipped", f"{path} is skipped: {error}")
            except MigrationError as error:
                own = _Outcome("refused", str(error))
        outcomes = [
            msgspec.msgpack.decode(row, type=_Outcome)
            for row in gather(msgspec.msgpack.encode(own) if own else b"")
            if row
        ]
        outcome = max(outcomes, key=lambda each: get_args(_Kind).index(each.kind))
        if outcome.kind == "refused":
            raise MigrationError(outcome.message)
        announce(outcome.message)
        if outcome.kind == "loaded":
            if reader == rank:
                checkpoints.pin(candidate)
            return Resumed(candidate.step, None if candidate.is_sharded else reader, ranks, snapshot)
