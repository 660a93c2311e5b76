"""Whether one link's probes still come, and if not, whether the peer's kernel still answers.

A TCP connection is answered by the kernel even when the daemon is frozen or dead. But a firewall can drop or
refuse it, so its failure counts only from an observer for whom it worked while the peer was healthy.
"""

import math
from collections import deque
from enum import Enum, auto
from typing import NamedTuple

from huygens._units import MINUTE
from huygens.core.detector.tuning import DETECTOR
from huygens.core.protocol.messages import LOST_OR_DEAD, Silence
from huygens.core.protocol.wire import QUIET_ROUNDS, ROUND_NS


class TcpResult(Enum):
    OPENED = auto()
    REFUSED = auto()
    UNABLE = auto()  # this host could not even try


class Conditions(NamedTuple):
    """What a link's waits follow."""

    round_trip_ns: int = 0
    loss: float = 0.0
    quiet_rounds: int = QUIET_ROUNDS  # without a probe, that make a silence
    check_every_ns: int = DETECTOR.tcp_check_every_ns
    departed: bool = False


def _connects_until_dead(loss: float) -> int:
    """Enough for one to be answered, if the path loses as much each way. The last is not waited for."""
    failing = min(1 - (1 - loss) ** 2, 0.99)
    needed = math.ceil(math.log(DETECTOR.unlucky_chance, failing)) if failing else 0
    return min(max(needed + 1, DETECTOR.min_dead_at_connects), DETECTOR.max_dead_at_connects)


class LinkState:
    def __init__(self, now_ns: int) -> None:
        self.silence: Silence | None = Silence.NEW
        self.qualified = False
        self.is_urgent = False  # the last update must be reported at once
        self._last_silence: Silence | None = self.silence  # what that update found
        self.session: int | None = None  # that its probes last came in
        self.probed_ns = self.alive_ns = self.answered_ns = self._created_ns = now_ns
        self.due_ns: int | None = None  # when to check again, if sooner than usual
        self._round: int | None = None  # that collected the last probe
        self._flow_round = 0  # likewise, on another flow
        self.is_route_dead = False  # only the other flows are heard
        self._connected_ns = now_ns - DETECTOR.tcp_check_every_ns
        self._checking, self._failures = False, 0  # a check made while the peer was healthy
        self._unanswered, self._is_unable = 0, False
        self._has_restarted = False  # the peer, since the last update
        self._dead_at = DETECTOR.min_dead_at_connects
        self._tcp_round_trip_ns = 0  # during a silence, when probes measure nothing
        self._lapses_ns: deque[int] = deque(maxlen=DETECTOR.flaps_per_minute)

    @property
    def has_failed_check(self) -> bool:
        return self._failures > 0

    @property
    def tcp_works(self) -> bool | None:
        """None before the first check."""
        return self.qualified if self.qualified or self._failures else None

    @property
    def is_blocked(self) -> bool:
        return self._failures >= DETECTOR.tcp_failures_to_block

    def postpone(self, now_ns: int) -> None:
        """Instead of an update, while the link may be impossible."""
        self.silence = self._last_silence = Silence.NEW
        self.is_urgent, self.due_ns, self._created_ns, self._unanswered = False, None, now_ns, 0

    def note_restart(self) -> None:
        """The peer's daemon is new, so its last silence was its own, and no flap of the link."""
        while self._lapses_ns and self._lapses_ns[-1] > self.probed_ns:
            self._lapses_ns.pop()
        self._has_restarted = True

    def has_lapsed(self, now_ns: int) -> bool:
        return bool(self._lapses_ns) and now_ns - self._lapses_ns[-1] < DETECTOR.lapsed_ns

    def is_flapping(self, now_ns: int) -> bool:
        lapses_ns = self._lapses_ns
        is_often = len(lapses_ns) == DETECTOR.flaps_per_minute and now_ns - lapses_ns[0] < MINUTE
        return is_often and self.has_lapsed(now_ns)

    def note_probe(self, now_ns: int, session: int, round_number: int, rounds: int) -> None:
        if self._round is None or round_number >= self._round:
            self.session, self._round = session, round_number
        self.probed_ns = max(now_ns - (rounds - round_number) * ROUND_NS, self.probed_ns)
        self.note_alive(self.probed_ns)

    def note_flow_probe(self, round_number: int) -> None:
        self._flow_round = max(self._flow_round, round_number)

    def note_alive(self, when_ns: int) -> None:
        """Any packet from the peer clears a loss now, since a report may go out before the next update."""
        self.alive_ns, self._unanswered = max(when_ns, self.alive_ns), 0
        if self.silence in LOST_OR_DEAD:
            self.silence = Silence.QUIET

    def take_answer(self, now_ns: int, outcome: TcpResult, sent_ns: int) -> None:
        if outcome == TcpResult.OPENED:
            self.qualified, self._checking, self._failures = True, False, 0
        self._is_unable = outcome == TcpResult.UNABLE
        if self._is_unable:
            self._checking, self._unanswered = False, 0
            return
        self.answered_ns = now_ns
        if self.silence:
            self._tcp_round_trip_ns = now_ns - sent_ns if sent_ns > self.probed_ns else 0
            self.note_alive(now_ns)

    def update(self, now_ns: int, rounds: int, path: Conditions) -> bool:
        """Brings `silence` up to date. Returns whether to send a TCP probe."""
        round_trip_ns = max(path.round_trip_ns, self._tcp_round_trip_ns)
        slack_ns, self.due_ns = 2 * min(round_trip_ns, DETECTOR.max_round_trip_ns), None
        if self._checking and self.probed_ns - self._connected_ns > DETECTOR.tcp_check_timeout_ns + slack_ns:
            self.qualified, self._checking, self._failures = False, False, self._failures + 1
        if self._round is None and now_ns - self._created_ns < DETECTOR.new_link_ns and not path.departed:
            return False
        was_lost = self._last_silence in LOST_OR_DEAD
        is_probed = self._round is not None and rounds - self._round < path.quiet_rounds
        self.is_route_dead = not is_probed and not path.departed and self._has_other_route(rounds, path)
        if self.is_route_dead:
            self.probed_ns = max(self.probed_ns, now_ns - (rounds - self._flow_round) * ROUND_NS)
            self.note_alive(self.probed_ns)
        if (is_probed and not path.departed) or self.is_route_dead:
            connects = self._update_live(now_ns, path.check_every_ns)
        else:
            connects = self._update_silent(now_ns, slack_ns, path.loss, path.departed)
        if was_lost and self.silence not in LOST_OR_DEAD and self.qualified and not self._has_restarted:
            self._lapses_ns.append(now_ns)
        self._has_restarted = False
        # A loss is reported again with every TCP probe, since a report may be lost too.
        self.is_urgent = self.silence == Silence.LOST or (
            self.silence != self._last_silence and (was_lost or self.silence == Silence.DEAD)
        )
        self._last_silence = self.silence
        if connects:
            self._connected_ns = now_ns
        return connects

    def _has_other_route(self, rounds: int, path: Conditions) -> bool:
        """The last probes of a host that died come in one round, or in two that follow each other."""
        is_recent = rounds - self._flow_round < DETECTOR.flow_quiet_rounds * path.quiet_rounds
        return is_recent and self._flow_round > (self._round or 0) + 1

    def _update_live(self, now_ns: int, check_every_ns: int) -> bool:
        self.silence, self._is_unable, self._tcp_round_trip_ns = None, False, 0
        gap_ns = check_every_ns if self.qualified or self.is_blocked else DETECTOR.tcp_check_every_ns // 2
        if self._checking or now_ns - self._connected_ns < gap_ns * 9 // 10:
            return False
        self._checking = True
        return True

    def _wait_ns(self, slack_ns: int) -> int:
        """From the last connection to the next. Before each verdict, the answers get time to come back."""
        if not (count := self._unanswered):
            return DETECTOR.answered_gap_ns if self.silence else 0
        if count >= self._dead_at:
            return DETECTOR.dead_gap_ns
        return DETECTOR.connect_gap_ns + slack_ns * (count + 1 in (DETECTOR.lost_at_connects, self._dead_at))

    def _update_silent(self, now_ns: int, slack_ns: int, loss: float, departed: bool) -> bool:
        self._checking = False
        if not self._unanswered:
            self._dead_at = _connects_until_dead(loss)
        connects = not 0 <= now_ns - self._connected_ns < self._wait_ns(slack_ns)
        count = self._unanswered = self._unanswered + connects
        if count >= DETECTOR.lost_at_connects:
            self.silence, self._is_unable = Silence.DEAD if count >= self._dead_at else Silence.LOST, False
        elif self._is_unable:
            self.silence = Silence.UNCHECKED
        else:
            self.silence = Silence.STOPPED if departed else Silence.QUIET
        if 0 < count < self._dead_at:
            self.due_ns = (now_ns if connects else self._connected_ns) + self._wait_ns(slack_ns)
        return connects
