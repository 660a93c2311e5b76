"""Keeps a host's map to mesh time continuous and increasing as targets arrive."""

import dataclasses

from huygens._types import State
from huygens._units import MS, SECOND
from huygens.core.actions import Action, Publish
from huygens.core.messages import LARGEST, Line, MeshClock, Standing, Target, Vitals
from huygens.core.piece import Piece

LEAD_NS = 20 * MS  # a piece is published this long before it starts, so no reader sees a kink behind it
SYNCED_FOR_NS = 5 * SECOND  # long enough for a standby to take over
MOST_HELD_BACK_NS = 5 * SECOND  # a clock that jumped further ahead than this is stepped back
_SLEW_NS = 200 * MS
_MOST_SLEW = 500e-6
_OLDEST_TARGET_NS = 3 * SECOND
_NEXT_TARGET_NS = 1500 * MS
_ROUGH_TARGETS = 3  # a daemon's first rest on a window or two, which on a long path say little about the rate
_WANDER = 4.0  # a calm crystal's, in ns squared per second cubed
_WIDEST_NS = LARGEST >> 4
# What was known of UTC outlasts a reference's restart, and widens meanwhile as the kernel's own limit does.
_UTC_KEPT_NS, _UTC_DRIFT = 10 * SECOND, 500e-6


class Timekeeper:
    def __init__(
        self, max_drift: float, max_bound_ns: int, restored: Piece | None, out: list[Action]
    ) -> None:
        self.piece = restored
        self.reference: str | None = None  # that the last target followed
        self._before = restored
        self._max_drift, self._max_bound_ns, self._out = max_drift, max_bound_ns, out
        self._followed, self._rough_left = False, _ROUGH_TARGETS
        self._void_ns = 0
        self._vouched = restored  # the last piece for which a reference gave the distance from UTC

    def state(self, now_ns: int) -> State:
        return self.piece.state_at(now_ns) if self.piece else State.STARTING

    @property
    def standing(self) -> Standing | None:
        return self.piece.standing if self.piece else None

    def bound_ns(self, now_ns: int) -> int:
        return min(self.piece.bound_at(now_ns), _WIDEST_NS) if self.piece else 0

    def line(self, now_ns: int) -> Line | None:
        """The line being followed, unless it is void or is an earlier daemon's and has aged out."""
        piece = self.piece
        if not piece or piece.void or (not self._followed and self.state(now_ns) == State.UNSYNCED):
            return None
        return Line(now_ns, piece.line.at(now_ns), piece.rate)

    def clock(self, now_ns: int) -> MeshClock | None:
        piece = self.piece
        if not piece or self.state(now_ns) == State.UNSYNCED:
            return None
        return MeshClock(
            piece.timescale, piece.line, min(piece.error_at(now_ns), _WIDEST_NS), piece.bound_at(now_ns)
        )

    def vitals(self, now_ns: int, system: Line | None) -> Vitals | None:
        if not self.piece or not system:
            return None
        offset_ns = min(max(self.piece.line.at(system.raw_ns) - system.ns, -LARGEST), LARGEST)
        return Vitals(self.state(now_ns).value, min(self.piece.error_at(now_ns), _WIDEST_NS), offset_ns)

    def follow(self, now_ns: int, target: Target) -> bool:
        """Returns False for a target that answers a report too old to trust, or is not worth having."""
        reported_ns = target.line.raw_ns
        if reported_ns <= self._void_ns or not 0 <= now_ns - reported_ns <= _OLDEST_TARGET_NS:
            return False
        drift = max(target.drift, self._max_drift)
        wanted = Piece(
            start_ns=reported_ns,
            mesh_ns=target.line.ns,
            rate=target.line.rate,
            lag_ns=0,
            slew_ns=0,
            bound_ns=target.bound_ns
            + round(drift * (abs(now_ns - target.evidence_ns) - now_ns + reported_ns)),
            drift=drift,
            error_ns=target.error_ns,
            error_rate=target.error_rate,
            wander=_WANDER,
            synced_until_ns=min(reported_ns, target.evidence_ns) + SYNCED_FOR_NS,
            max_bound_ns=self._max_bound_ns,
            utc_margin_ns=self._utc_margin_ns(now_ns, target),
            timescale=target.standing.timescale,
            solved_ns=target.standing.solved_ns,
            electorate=target.standing.electorate,
            void=False,
        )
        is_rough = self._rough_left > 0 and wanted.state_at(now_ns + _NEXT_TARGET_NS) == State.UNSYNCED
        self._rough_left = self._rough_left - 1 if is_rough else 0
        if is_rough:
            if self._can_coast(now_ns, wanted.timescale):
                return False
            wanted = dataclasses.replace(wanted, synced_until_ns=now_ns)
        self._followed, self.reference = True, target.reference
        self._publish(now_ns, wanted)
        if target.utc_margin_ns is not None:
            self._vouched = self.piece
        return True

    def _can_coast(self, now_ns: int, timescale: int) -> bool:
        clock = self.clock(now_ns + _NEXT_TARGET_NS)
        return clock is not None and clock.timescale == timescale

    def _utc_margin_ns(self, now_ns: int, target: Target) -> int:
        last = self._vouched
        if target.utc_margin_ns is not None:
            return target.utc_margin_ns
        if not last or last.utc_margin_ns < 0 or last.timescale != target.standing.timescale:
            return -1
        age_ns = now_ns - last.start_ns
        return (
            last.utc_margin_ns + round(_UTC_DRIFT * (age_ns + SECOND)) if 0 <= age_ns < _UTC_KEPT_NS else -1
        )

    def void(self, now_ns: int, miss_ns: int) -> None:
        """Probes have shown the map to be wrong by at least this much."""
        if self.piece:
            self._void_ns = now_ns
            bound_ns = min(self._max_bound_ns + 2 * miss_ns + self.piece.bound_at(now_ns), _WIDEST_NS)
            voided = dataclasses.replace(self.piece, bound_ns=bound_ns, error_ns=miss_ns, void=True)
            self._publish(now_ns, voided)

    def coast(self, now_ns: int) -> None:
        """Tells readers at once that no more solutions are coming."""
        if self.piece and self.piece.synced_until_ns > now_ns:
            self._publish(now_ns, dataclasses.replace(self.piece, synced_until_ns=now_ns))

    def republish(self, now_ns: int) -> None:
        """The last piece was not published in time: join it to the one before, further on."""
        if late := self.piece:
            self.piece = self._before
            self._publish(now_ns, late)

    def _publish(self, now_ns: int, wanted: Piece) -> None:
        start_ns = max(now_ns + LEAD_NS, self.piece.start_ns + 1 if self.piece else 0)
        elapsed_ns = start_ns - wanted.start_ns
        piece = dataclasses.replace(
            wanted,
            start_ns=start_ns,
            mesh_ns=min(max(wanted.line.at(start_ns), 0), LARGEST),
            bound_ns=wanted.bound_ns + round(wanted.drift * elapsed_ns),
            error_ns=wanted.error_ns + wanted.error_rate * elapsed_ns,
        )
        lag_ns, slew_ns = self._joint(piece)
        self._before, self.piece = self.piece, dataclasses.replace(piece, lag_ns=lag_ns, slew_ns=slew_ns)
        self._out.append(Publish(self.piece))

    def _joint(self, piece: Piece) -> tuple[int, int]:
        """The lag and the slew that join a piece to the present one."""
        if not self.piece or self.piece.timescale != piece.timescale:
            return 0, 0
        lag_ns = self.piece.ns_at(piece.start_ns) - piece.mesh_ns
        if abs(lag_ns) <= self._max_bound_ns and not self.piece.void:
            return lag_ns, max(_SLEW_NS, round(abs(lag_ns) / _MOST_SLEW))
        # Unsynced anyway. Step forward; to go back, run at half speed so that time still increases.
        return (lag_ns, 2 * lag_ns) if 0 < lag_ns <= MOST_HELD_BACK_NS else (0, 0)
