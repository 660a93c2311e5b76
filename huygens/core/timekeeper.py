"""Keeps a host's map to mesh time continuous and increasing as targets arrive."""

import dataclasses
import math

from huygens._types import State
from huygens._units import MS, SECOND, TOLERANCE
from huygens.core.actions import Action, Publish
from huygens.core.messages import LARGEST, MOST_RATE, Line, MeshClock, Standing, Target, Vitals
from huygens.core.piece import HOLDOVER_NS, MOST_UTC_DRIFT_PPM, Piece

LEAD_NS = 20 * MS  # a piece is published this long before it starts, so no reader sees a kink behind it
SYNCED_FOR_NS = 5 * SECOND  # long enough for a standby to take over
MOST_HELD_BACK_NS = 5 * SECOND  # a clock that jumped further ahead than this is stepped back
_LEAST_SLEW_NS, _MOST_SLEW_NS = 200 * MS, 2 * SECOND
_USUAL_SLEW, _FASTEST_SLEW = 500e-6, 0.5
_SMALL_NS = MS  # a correction that is always slewed
_OLDEST_TARGET_NS = 3 * SECOND
_MISSED_NS, _NEXT_TARGET_NS = 1150 * MS, 1500 * MS
_ROUGH_TARGETS = 3  # a daemon's first rest on a window or two, which on a long path say little about the rate
_ROUGH_DRIFT = 400e-6
_WANDER = 4.0  # a calm crystal's, in ns squared per second cubed
_WIDEST_NS = LARGEST >> 4
# What was known of UTC outlasts a reference's restart, and widens meanwhile as the kernel's own limit does.
_UTC_KEPT_NS = 10 * SECOND


class Timekeeper:
    def __init__(
        self, max_drift: float, max_bound_ns: int | None, restored: Piece | None, out: list[Action]
    ) -> None:
        self.piece = restored
        self.target: Target | None = None  # the last that this daemon followed
        self._before = restored
        self._max_drift, self._max_bound_ns, self._out = max_drift, max_bound_ns, out
        self._rough_left = _ROUGH_TARGETS
        self._void_ns = 0
        self._vouched = restored  # the last piece for which a reference gave the distance from UTC

    @property
    def reference(self) -> str | None:
        return self.target.reference if self.target else None

    @property
    def standing(self) -> Standing | None:
        return self.piece.standing if self.piece else None

    @property
    def holdover_ns(self) -> int:
        """The longest that a piece can last before it is stale."""
        within_ns = round((self._max_bound_ns or 0) / self._max_drift)
        return max(SYNCED_FOR_NS + HOLDOVER_NS, within_ns)

    def state(self, now_ns: int) -> State:
        return self.piece.state_at(now_ns) if self.piece else State.STARTING

    def own_bound_ns(self, now_ns: int) -> int:
        return min(self.piece.own_bound_at(now_ns), _WIDEST_NS) if self.piece else 0

    def line(self, now_ns: int) -> Line | None:
        """The line being followed, unless it is void or is an earlier daemon's and has aged out."""
        piece = self.piece
        if not piece or piece.void or (not self.target and self.state(now_ns) == State.UNSYNCED):
            return None
        return Line(now_ns, piece.line.at(now_ns), piece.rate)

    def clock(self, now_ns: int) -> MeshClock | None:
        piece = self.piece
        if not piece or self.state(now_ns) == State.UNSYNCED:
            return None
        error_ns, bound_ns = piece.error_at(now_ns), piece.bound_at(now_ns)
        return MeshClock(piece.timescale, piece.line, min(error_ns, _WIDEST_NS), min(bound_ns, _WIDEST_NS))

    def vitals(self, now_ns: int, system: Line | None) -> Vitals | None:
        if not self.piece or not system:
            return None
        offset_ns = min(max(self.piece.line.at(system.raw_ns) - system.ns, -LARGEST), LARGEST)
        error_ns, bound_ns = self.piece.error_at(now_ns), self.piece.bound_at(now_ns)
        return Vitals(
            self.state(now_ns).value, min(error_ns, _WIDEST_NS), offset_ns, min(bound_ns, _WIDEST_NS)
        )

    def follow(self, now_ns: int, target: Target) -> bool:
        """Returns False for a target that answers a report too old to trust, or is not worth having."""
        reported_ns = target.line.raw_ns
        if reported_ns <= self._void_ns or not 0 <= now_ns - reported_ns <= _OLDEST_TARGET_NS:
            return False
        wanted = self._piece_for(now_ns, target)
        is_rough = self._rough_left > 0 and (
            wanted.drift > self._max_drift + _ROUGH_DRIFT
            or wanted.state_at(now_ns + _NEXT_TARGET_NS) == State.UNSYNCED
        )
        self._rough_left = self._rough_left - 1 if is_rough else 0
        if is_rough:
            if self._can_coast(now_ns, wanted.timescale):
                return False
            wanted = dataclasses.replace(wanted, synced_until_ns=now_ns, max_bound_ns=0)
        self.target = target
        self._publish(now_ns, wanted)
        if target.utc_margin_ns is not None:
            self._vouched = self.piece
        return True

    def _piece_for(self, now_ns: int, target: Target) -> Piece:
        reported_ns, drift = target.line.raw_ns, max(target.drift, self._max_drift)
        bound_ns = target.bound_ns + round(drift * (abs(now_ns - target.evidence_ns) - now_ns + reported_ns))
        until_ns = min(reported_ns, target.evidence_ns) + SYNCED_FOR_NS
        # Readers know only a limit on the bound, so by default it is the bound at the end of holdover.
        stale_bound_ns = bound_ns + round(drift * (until_ns + HOLDOVER_NS - reported_ns))
        margin_ns, utc_drift = self._from_utc(now_ns, target)
        utc_drift_ppm = math.ceil(utc_drift * 1e6)
        return Piece(
            start_ns=reported_ns,
            mesh_ns=target.line.ns,
            rate=target.line.rate,
            lag_ns=0,
            slew_ns=0,
            bound_ns=bound_ns,
            drift=drift,
            error_ns=target.error_ns,
            error_rate=target.error_rate,
            wander=_WANDER,
            synced_until_ns=until_ns,
            max_bound_ns=self._max_bound_ns or stale_bound_ns,
            utc_margin_ns=margin_ns if utc_drift_ppm <= MOST_UTC_DRIFT_PPM else -1,
            timescale=target.standing.timescale,
            solved_ns=target.standing.solved_ns,
            electorate=target.standing.electorate,
            void=False,
            utc_drift_ppm=min(utc_drift_ppm, MOST_UTC_DRIFT_PPM),
        )

    def _can_coast(self, now_ns: int, timescale: int) -> bool:
        clock = self.clock(now_ns + _NEXT_TARGET_NS)
        return clock is not None and clock.timescale == timescale

    def _from_utc(self, now_ns: int, target: Target) -> tuple[int, float]:
        """The margin, which is negative if unknown, and its extra drift."""
        if target.utc_margin_ns is not None:
            return target.utc_margin_ns, target.utc_drift
        last = self._vouched
        if not last or last.utc_margin_ns < 0 or last.timescale != target.standing.timescale:
            return -1, 0.0
        if not 0 <= (age_ns := now_ns - last.start_ns) < _UTC_KEPT_NS or last.start_ns <= self._void_ns:
            return -1, 0.0
        margin_ns = last.utc_margin_at(now_ns) + round(TOLERANCE * (age_ns + SECOND))
        return margin_ns, last.utc_drift_ppm * 1e-6 + abs(target.line.rate - last.rate)

    def void(self, now_ns: int, miss_ns: int = _WIDEST_NS) -> None:
        """The map is wrong by at least this much; by default, by any amount."""
        if self.piece:
            self._void_ns = now_ns
            bound_ns = min(_SMALL_NS + 2 * miss_ns + self.piece.bound_at(now_ns), _WIDEST_NS)
            voided = dataclasses.replace(
                self.piece, bound_ns=bound_ns, error_ns=miss_ns, max_bound_ns=0, utc_margin_ns=-1, void=True
            )
            self._publish(now_ns, voided)

    def coast(self, now_ns: int) -> None:
        """Tells readers at once that no more solutions are coming."""
        if self.piece and self.piece.synced_until_ns > now_ns:
            self._publish(now_ns, dataclasses.replace(self.piece, synced_until_ns=now_ns))

    def review(self, now_ns: int) -> None:
        """During a large correction, a host that misses a solution soon parts from the others."""
        piece, target = self.piece, self.target
        if not piece or not target or not target.acceleration or piece.error_rate > target.error_rate:
            return
        if piece.state_at(now_ns) == State.SYNCED and now_ns - piece.start_ns > _MISSED_NS:
            # The growth counts from the piece's start, which was a second before the hosts parted.
            error_ns = piece.error_ns - target.acceleration * SECOND
            error_rate = min(piece.error_rate + target.acceleration, MOST_RATE)
            self._publish(now_ns, dataclasses.replace(piece, error_ns=error_ns, error_rate=error_rate))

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
            lag_ns=0,
            slew_ns=0,
            bound_ns=wanted.bound_ns + round(wanted.drift * elapsed_ns),
            error_ns=wanted.error_ns + wanted.error_rate * elapsed_ns,
            utc_margin_ns=wanted.utc_margin_at(start_ns) if wanted.utc_margin_ns >= 0 else -1,
        )
        self._before, self.piece = self.piece, self._joined(piece)
        self._out.append(Publish(self.piece))

    def _joined(self, piece: Piece) -> Piece:
        """Adds the lag and the slew that join a piece to the present one."""
        last = self.piece
        if not last or last.timescale != piece.timescale:
            return piece
        lag_ns = last.ns_at(piece.start_ns) - piece.mesh_ns
        if last.void or abs(lag_ns) > self._most_slewed_ns(last, piece):
            # Unsynced anyway. Step forward; to go back, run at half speed so that time still increases.
            is_held_back = 0 < lag_ns <= MOST_HELD_BACK_NS
            return dataclasses.replace(piece, lag_ns=lag_ns, slew_ns=2 * lag_ns) if is_held_back else piece
        usual_ns = min(max(abs(lag_ns) / _USUAL_SLEW, _LEAST_SLEW_NS), _MOST_SLEW_NS)
        piece = dataclasses.replace(
            piece, lag_ns=lag_ns, slew_ns=round(max(usual_ns, abs(lag_ns) / _FASTEST_SLEW))
        )
        if self._max_bound_ns or not 0 <= piece.max_bound_ns - piece.bound_ns <= abs(lag_ns):
            return piece
        # The default limit makes room for the lag, and the drift is raised to reach it no later than before.
        drift = min(max(piece.drift, abs(lag_ns) / HOLDOVER_NS), MOST_RATE)
        return dataclasses.replace(piece, drift=drift, max_bound_ns=piece.bound_ns + abs(lag_ns) + 1)

    def _most_slewed_ns(self, last: Piece, piece: Piece) -> int:
        """A far host's corrections can be large, and it stays synced through any that its bounds allowed."""
        if self._max_bound_ns or last.state_at(piece.start_ns) == State.UNSYNCED:
            return self._max_bound_ns or _SMALL_NS
        return max(_SMALL_NS, last.bound_at(piece.start_ns) + piece.bound_ns)
