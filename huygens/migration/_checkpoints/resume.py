"""Has all ranks agree on the newest checkpoint that is intact and finite. They need not share a folder."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from huygens.migration._checkpoints.archive import UnusableCheckpoint
from huygens.migration._checkpoints.store import Checkpoints, ResumeCandidate
from huygens.migration._protocol import MigrationError


class Resumed(NamedTuple):
    step: int
    rank: int  # whose replica now has it
    rank_snapshots: list[bytes]  # on that rank only


class _Outcome(NamedTuple):
    kind: Literal["loaded", "skipped", "refused"]
    message: str


def resume(
    checkpoints: Checkpoints,
    rank: int,
    gather: Callable[[bytes], list[bytes]],
    announce: Callable[[str], None],
) -> Resumed:
    """Every rank calls it. Each file is read by the first rank that sees it, which shares the outcome."""
    untried = sorted(checkpoints.candidates())
    while True:
        rows = gather(msgspec.msgpack.encode(untried[-1:]))
        offers = [msgspec.msgpack.decode(row, type=list[ResumeCandidate]) for row in rows]
        if not any(offers):
            raise MigrationError(
                f"no checkpoint in {checkpoints.folder} can be resumed: "
                "to start from step 0, move them away or give this job another folder"
            )
        reader = offers.index(max(offers))
        (candidate,) = offers[reader]
        untried = [each for each in untried if each != candidate]
        path, rank_snapshots, own = checkpoints.folder / candidate.name, [], None
        if reader == rank:
            try:
                rank_snapshots = checkpoints.load(candidate, len(rows))
                own = _Outcome("loaded", f"the job resumes from {path}, at step {candidate.step}")
            except UnusableCheckpoint as error:
                own = _Outcome("skipped", f"{path} is skipped: {error}")
            except MigrationError as error:
                own = _Outcome("refused", str(error))
        outcome = msgspec.msgpack.decode(gather(msgspec.msgpack.encode(own))[reader], type=_Outcome)
        if outcome.kind == "refused":
            raise MigrationError(outcome.message)
        announce(outcome.message)
        if outcome.kind == "loaded":
            return Resumed(candidate.step, reader, rank_snapshots)
