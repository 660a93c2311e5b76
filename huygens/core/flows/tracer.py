"""Finds the hops of this host's outbound flows, as Paris traceroute does: the same ports, with a rising TTL.

Switches limit their answers. So each hop is asked ahead of need, slowly, and again after ever longer waits.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from huygens._units import SECOND
from huygens.core.flows.tuning import FLOWS_TUNING
from huygens.core.probing.records import Hop
from huygens.core.protocol.address import Route
from huygens.core.protocol.wire import FLOWS, MAX_HOPS

PathKey = tuple[str, str]  # the peer, and the network
_PEER = "peer"  # in place of a router's address: the probe arrived


@dataclass(slots=True)
class _Answer:
    """Of one TTL on one flow."""

    router: str = ""
    misses: int = 0
    due_ns: int = 0
    is_outdated: bool = False  # another route has changed since


class Question(NamedTuple):
    path: PathKey
    flow: int
    ttl: int


class TracedPath:
    def __init__(self, route: Route) -> None:
        self.route, self.urgent_until_ns = route, 0
        self.answers = [[_Answer() for _ in range(MAX_HOPS + 1)] for _ in range(FLOWS)]
        self.retraced_ns = [-FLOWS_TUNING.retrace_gap_ns] * FLOWS
        self.usual_ttl: int | None = None  # the least that reaches the peer
        self.misses = Counter[int]()  # by TTL, until some flow is answered there
        self.answered: set[int] = set()
        self.due_ns = 0

    def last_ttl(self, row: list[_Answer]) -> int:
        """The TTL that is known, or else expected, to reach the peer."""
        furthest = 0
        for ttl, answer in enumerate(row, 1):
            if answer.router == _PEER:
                return ttl
            furthest = ttl if answer.router else furthest
        return min(max(self.usual_ttl or MAX_HOPS + 1, furthest + 1), MAX_HOPS + 1)

    def rows(self) -> list[list[_Answer]]:
        """A peer that is on this host's link is so for every flow."""
        return self.answers[:1] if self.usual_ttl == 1 else self.answers

    def hops(self, first_hop: str) -> list[list[str]]:
        """Of each flow, with "" for one that is not known."""
        if self.usual_ttl == 1:
            return [[]] * FLOWS
        routes = []
        for row in self.answers:
            last_ttl = self.last_ttl(row)
            hops = [each.router for each in row[: last_ttl - 1]]
            if hops and self.usual_ttl:
                hops[0] = hops[0] or first_hop
            if row[last_ttl - 1].router != _PEER:  # it may go further, so its last hop is not known
                while hops and not hops[-1] and not self.usual_ttl:
                    hops.pop()
                hops = hops if hops and not hops[-1] else [*hops[: MAX_HOPS - 1], ""]
            routes.append(hops)
        return routes


class Tracer:
    def __init__(self) -> None:
        self.paths: dict[PathKey, TracedPath] = {}
        self.changes = 0
        self._asked: dict[tuple[int, str], Question] = {}  # by flow and destination
        self._late: set[tuple[int, str]] = set()  # their answers may yet come, and be taken for the next's
        self._first_hops: dict[str, Counter[str]] = {}  # by network
        self._rate, self._credit = float(FLOWS_TUNING.max_traces_per_s), 0.0

    def follow(self, routes: dict[PathKey, Route]) -> None:
        """Takes the paths that there are now."""
        if routes != {key: path.route for key, path in self.paths.items()}:
            kept = {key: path for key, path in self.paths.items() if routes.get(key) == path.route}
            self.paths = {key: kept.get(key) or TracedPath(route) for key, route in routes.items()}
            self._asked = {key: each for key, each in self._asked.items() if each.path in kept}
            self.changes += 1

    def hops(self, key: PathKey) -> list[list[str]]:
        return self.paths[key].hops(self._first_hop(key[1]))

    def _first_hop(self, network: str) -> str:
        """If this host has only one. Its own switch could not answer for every flow."""
        counts = self._first_hops.get(network, Counter())
        return (
            next(iter(counts))
            if len(counts) == 1 and counts.total() >= FLOWS_TUNING.first_hop_answers
            else ""
        )

    def is_traced(self, key: PathKey) -> bool:
        """Whether every hop has answered, or has been asked often enough."""
        return all(each.router or each.misses > 3 for _, _, each in self._wanted(key, self.paths[key]))

    def hurry(self, now_ns: int, key: PathKey) -> None:
        """Somebody is waiting for its hops."""
        self.paths[key].urgent_until_ns = now_ns + FLOWS_TUNING.hurry_ns

    def retrace(self, now_ns: int, key: PathKey, flows: Iterable[int]) -> None:
        """Flows that are troubled may have been given other routes.

        One that has moved into a black hole gets no new answers, and its old ones would blame a good link.
        """
        if not (path := self.paths.get(key)):
            return
        for flow in flows:
            row = path.answers[flow - 1]
            for answer in (each for each in row[1:] if each.is_outdated and each.router not in ("", _PEER)):
                answer.router, self.changes = "", self.changes + 1
            if abs(now_ns - path.retraced_ns[flow - 1]) > FLOWS_TUNING.retrace_gap_ns:
                path.retraced_ns[flow - 1], path.due_ns = now_ns, 0
                for answer in row:
                    answer.due_ns = min(answer.due_ns, now_ns)

    def take_hops(self, now_ns: int, hops: Iterable[Hop]) -> None:
        for hop in hops:
            if question := self._asked.pop((hop.flow, hop.destination), None):
                self._take(now_ns, question, hop.router)

    def take_arrival(self, now_ns: int, question: Question) -> None:
        if path := self.paths.get(question.path):
            if self._asked.get(key := (question.flow, path.route.remote)) == question:
                del self._asked[key]
            self._take(now_ns, question, _PEER)

    def _take(self, now_ns: int, question: Question, router: str) -> None:
        (_, network), flow, ttl = question
        path = self.paths[question.path]
        row, before = path.answers[flow - 1], path.answers[flow - 1][ttl - 1].router
        if before and before != router:
            self._note_change(now_ns, network, before, is_first_hop=ttl == 1)
            row[:] = [_Answer() for _ in row]
        # Refreshes are spread over the period, so that a change shows within seconds on one of them.
        turn = 1 if before == router else (flow * 7 + ttl * 3 + len(self._asked)) % FLOWS / FLOWS + 1 / FLOWS
        row[ttl - 1] = _Answer(router, 0, now_ns + round(FLOWS_TUNING.refresh_ns * turn))
        path.answered.add(ttl)
        path.due_ns, self.changes = 0, self.changes + (before != router)
        if router == _PEER:
            path.usual_ttl = path.last_ttl(row)
        elif ttl == 1:
            self._first_hops.setdefault(network, Counter())[router] += 1

    def _note_change(self, now_ns: int, network: str, old: str, *, is_first_hop: bool) -> None:
        """A switch that loses one route deals all flows out again."""
        if is_first_hop:
            self._first_hops.pop(network, None)
        for path in (path for key, path in self.paths.items() if key[1] == network):
            path.due_ns = 0
            for row in path.answers:
                is_void = old != _PEER and any(each.router == old for each in row)
                row[:] = [_Answer("" if is_void else each.router, 0, now_ns, True) for each in row]

    def _wanted(self, key: PathKey, path: TracedPath) -> Iterator[tuple[int, int, _Answer]]:
        has_first_hop = bool(self._first_hop(key[1]))
        for flow, row in enumerate(path.rows(), 1):
            if flow > 1 and not path.usual_ttl and not any(each.misses for each in path.answers[0]):
                return  # the first flow finds how long the path is
            for ttl in range(1, path.last_ttl(row) + 1):
                is_silent = ttl not in path.answered and path.misses[ttl] >= FLOWS_TUNING.silent_hop_misses
                if flow == 1 or not (is_silent or (ttl == 1 and has_first_hop)):
                    yield flow, ttl, row[ttl - 1]

    def _due(self, now_ns: int) -> list[tuple[tuple[bool, bool, int], Question]]:
        """One hop for each flow that has any, with its rank."""
        due: dict[tuple[int, str], tuple[tuple[bool, bool, int], Question]] = {}
        for key, path in self.paths.items():
            if not 0 < path.due_ns - now_ns <= FLOWS_TUNING.refresh_ns:
                wanted = list(self._wanted(key, path))
                path.due_ns = min(answer.due_ns for *_, answer in wanted)
                for flow, ttl, answer in wanted:
                    if not 0 < answer.due_ns - now_ns <= FLOWS_TUNING.refresh_ns:
                        rank = now_ns >= path.urgent_until_ns, bool(answer.router), flow
                        due.setdefault((flow, path.route.remote), (rank, Question(key, flow, ttl)))
        return sorted(each for key, each in due.items() if key not in self._late)

    def take_questions(self, now_ns: int, hosts: int) -> list[Question]:
        """Call twice a second, with the last ones' answers taken."""
        self._count_misses(now_ns)
        share = max(FLOWS_TUNING.fleet_traces_per_s / max(hosts, 1), FLOWS_TUNING.min_traces_per_s)
        is_urgent = any(now_ns < path.urgent_until_ns for path in self.paths.values())
        self._credit = min(self._credit, 1) + (self._rate if is_urgent else min(self._rate, share)) / 2
        arrivals = FLOWS_TUNING.max_traces_per_s // 2
        for _, question in self._due(now_ns):
            path = self.paths[question.path]
            if question.ttl == path.usual_ttl and arrivals:  # no switch should have to answer it
                arrivals -= 1
            elif self._credit >= 1:
                self._credit -= 1
            else:
                continue
            self._asked[question.flow, path.route.remote] = question
        return list(self._asked.values())

    def _count_misses(self, now_ns: int) -> None:
        for key, flow, ttl in self._asked.values():
            path = self.paths[key]
            answer = path.answers[flow - 1][ttl - 1]
            wait_ns = min(FLOWS_TUNING.retry_ns << min(answer.misses, 16), FLOWS_TUNING.refresh_ns)
            answer.misses, answer.due_ns, path.due_ns = answer.misses + 1, now_ns + wait_ns - SECOND // 4, 0
            path.misses[ttl] += 1
        if self._asked:
            self._rate = max(self._rate / 2, FLOWS_TUNING.backed_off_per_s)
        else:
            self._rate = min(self._rate + 2, FLOWS_TUNING.max_traces_per_s)
        self._late, self._asked = set(self._asked), {}
