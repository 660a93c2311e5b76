"""Chooses the leader: the one coordinator that solves for mesh time and writes the incident log.

Each host votes in its reports, and the coordinator with most of the votes leads. If the leader fails, the
next in the list takes over at once, without waiting for votes. None of this needs sync.

After a split each side may have a leader, so neither job is done without a quorum. A term of the incident log
needs most of the running hosts, and a timescale needs most of the hosts that keep it: see `quorum`.
"""

from typing import NamedTuple, Protocol

from huygens._units import SECOND
from huygens.core.cluster.census import Census
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.cluster.majority import is_majority
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.interval import Interval
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Catchup, Position
from huygens.core.protocol.transport import Transport

_TERM_BITS = 16  # the low ones tell apart two leaders that take over at once


class ReplicatedLog(Protocol):
    """This host's copy of the incident log."""

    heard_ns: int | None

    @property
    def leader(self) -> str: ...
    @property
    def committed(self) -> Position: ...
    @property
    def position(self) -> Position: ...
    def is_current(self, now_ns: int) -> bool: ...
    def lead(self, now_ns: int, leader: str, term: int) -> None: ...


class Failures(Protocol):
    """What the hosts' neighbours say of them."""

    def is_heard(self, name: str) -> bool: ...
    def is_gone(self, name: str) -> bool: ...
    def has_failed(self, name: str) -> bool: ...
    def is_mass_loss(self, running: int) -> bool: ...


class _Handover(NamedTuple):
    due_ns: int
    last_term: int


class Election:
    def __init__(
        self,
        now_ns: int,
        identity: tuple[str, int],
        log: ReplicatedLog,
        client: CoordinatorClient,
        transport: Transport,
        interval: Interval,
    ) -> None:
        self.rank = 0  # this coordinator's place in the list, as the hosts report it
        self.running = 0  # hosts, at the last count
        self.has_votes = self.is_minority = False
        self.term_began_ns = self._started_ns = now_ns
        self._name, self._instance = identity
        self._log, self._client, self._transport = log, client, transport
        self._term, self._has_quorum, self._interval = 0, False, interval
        self._elected_ns: int | None = None
        self._handover: _Handover | None = None

    @property
    def term(self) -> int:
        """The term in which this coordinator writes the log, or 0. It ends when a later one is heard."""
        if self._log.position.term != self._term:
            self._term = 0
        return self._term

    @property
    def is_leader(self) -> bool:
        return self.has_votes or bool(self.term)

    @property
    def due_ns(self) -> int | None:
        """When `finish_handover` must be called."""
        return self._handover.due_ns if self._handover else None

    def has_listened(self, now_ns: int, more_ns: int = 0) -> bool:
        """Whether every running host has had time to report here."""
        return (
            now_ns - self._started_ns >= CLUSTER.listen_ns + more_ns + (self._interval.seconds - 1) * SECOND
        )

    def count_votes(self, census: Census) -> None:
        self.has_votes = is_majority(census.votes, len(census.present), wins_ties=self.rank == 0)

    def review_term(self, now_ns: int, census: Census, failures: Failures) -> None:
        """Call in each step."""
        present, self.running = len(census.present), census.running
        wins_ties = self._wins_ties(now_ns, failures)
        if present == self.running:
            is_informed = self.has_listened(now_ns) or (bool(self._log.leader) and present > 1)
        else:
            is_informed = self.has_listened(now_ns, CLUSTER.listen_for_missing_ns)
        hears_most = is_majority(present, self.running, wins_ties=wins_ties)
        has_votes_of_most = is_majority(census.votes, self.running, wins_ties=wins_ties)
        self._has_quorum, self.is_minority = is_informed and hears_most, is_informed and not hears_most
        if self.term:
            if not hears_most or census.followed_term > self.term:
                self._term = 0
            else:
                self._log.lead(now_ns, self._name, self.term)
        elif self._must_take_over(now_ns, failures):
            self._begin_term(now_ns, max(census.newest_log()[0], self._log.committed).term)
        elif self.has_votes and self._has_quorum and has_votes_of_most:
            self._prepare_term(now_ns, *census.newest_log())
        else:
            self._elected_ns = None

    def take_over_if_failed(self, now_ns: int, failures: Failures) -> None:
        if not self.term and self._must_take_over(now_ns, failures):
            self._begin_term(now_ns, self._log.committed.term)

    def finish_handover(self, now_ns: int, *, is_stalled: bool) -> None:
        if (handover := self._handover) and not 0 < handover.due_ns - now_ns <= CLUSTER.handover_ns:
            self._handover = None
            if not is_stalled and self._log.committed.term <= handover.last_term:
                self._begin_term(now_ns, handover.last_term)

    def _is_next_in_line(self, now_ns: int, failures: Failures) -> bool:
        ahead = self._client.ahead(now_ns)
        return ahead is not None and not any(map(failures.is_heard, ahead))

    def _wins_ties(self, now_ns: int, failures: Failures) -> bool:
        """The last leader does, so that two halves cannot both write."""
        if not (leader := self._log.leader):
            return self._client.own_rank == 0
        return leader == self._name or (failures.is_gone(leader) and self._is_next_in_line(now_ns, failures))

    def _must_take_over(self, now_ns: int, failures: Failures) -> bool:
        heard_ns = self._log.heard_ns
        standing_by_ns = self._interval.scaled(CLUSTER.standing_by_ns)
        if not self._has_quorum or not heard_ns or now_ns - heard_ns > standing_by_ns:
            return False
        has_failed = not failures.is_mass_loss(self.running) and failures.has_failed(self._log.leader)
        return has_failed and self._is_next_in_line(now_ns, failures)

    def _prepare_term(self, now_ns: int, newest: Position, route: Route | None) -> None:
        """First gets what the last leader wrote."""
        self._elected_ns, last_term = self._elected_ns or now_ns, max(newest, self._log.committed).term
        may_wait = now_ns - self._elected_ns < self._interval.scaled(CLUSTER.catch_up_ns)
        if route and newest > self._log.committed and may_wait:
            self._transport.send(now_ns, route, Catchup(self._log.position))
        elif self._log.is_current(now_ns):
            self._handover = _Handover(now_ns + CLUSTER.handover_ns, last_term)
        else:
            self._begin_term(now_ns, last_term)

    def _begin_term(self, now_ns: int, last_term: int) -> None:
        self._term = ((last_term >> _TERM_BITS) + 1) << _TERM_BITS | self._instance % (1 << _TERM_BITS)
        self.term_began_ns, self._elected_ns, self._handover = now_ns, None, None
        self._log.lead(now_ns, self._name, self._term)
