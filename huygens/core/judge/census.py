"""Counts who is running and who is heard: whether this side may judge, and if it has split."""

from collections.abc import Collection

from huygens._units import MS
from huygens.core.judge.evidence import Evidence
from huygens.core.judge.liveness import Liveness
from huygens.core.messages import Position, Report, Testimony

_MISSED_NS = 1500 * MS  # a report


class Census:
    def __init__(self, now_ns: int, evidence: Evidence, liveness: Liveness, settled: Collection[str]) -> None:
        self.running = self.present = self.voters = 0
        self.missing: list[str] = []  # running, and heard by nobody on this side
        self.unobserved: list[str] = []  # those of them that have no neighbour left to say so
        self.stopped: list[str] = []
        self.rebooted: list[str] = []
        self.unsynced: list[str] = []
        self.furthest, self.furthest_host = Position(), ""  # the best copy of the docket
        self.followed_term = 0  # the highest whose judge some host hears
        statements = evidence.statements
        for name, entry in evidence.roster.entries.items():
            statement = statements.get(name)
            if entry.rebooted_ns is not None:
                self.rebooted.append(name)
            if entry.departed:
                self.stopped.append(name)
            elif statement and entry.report and now_ns - statement.at_ns < _MISSED_NS:
                self._count_present(name, entry.report, statement.testimony)
            elif name in settled or name in liveness.absent:
                continue
            elif name in liveness.lost:
                self.running += 1
                self.missing.append(name)
            elif entry.report and (fresh := evidence.fresh(now_ns, name)):
                self._count_present(name, entry.report, fresh.testimony)
            else:
                self.running += 1
                if not liveness.is_observed(name):
                    self.missing.append(name)
                    self.unobserved.append(name)

    def _count_present(self, name: str, report: Report, testimony: Testimony) -> None:
        self.running += 1
        self.present += 1
        self.voters += report.vote
        if report.vitals and report.vitals.state == "unsynced":
            self.unsynced.append(name)
        if testimony.position > self.furthest:
            self.furthest, self.furthest_host = testimony.position, name
        if testimony.current and testimony.position.term > self.followed_term:
            self.followed_term = testimony.position.term
