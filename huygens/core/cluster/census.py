"""Counts who is running and who is heard: whether this side may judge, and if it has split."""

from collections.abc import Collection

from huygens._units import MS
from huygens.core.incidents.liveness import Liveness
from huygens.core.incidents.observations import Observations
from huygens.core.protocol.messages import HealthReport, Position, Report

_MISSED_NS = 1500 * MS  # a report


def is_mass_loss(lost: int, running: int) -> bool:
    """Too many at once for each to be at fault. An even split has no majority to judge it."""
    return (lost >= 3 and 3 * lost >= running) or (lost >= 2 and 2 * lost >= running)


class Census:
    def __init__(
        self, now_ns: int, observations: Observations, liveness: Liveness, settled: Collection[str]
    ) -> None:
        self.running = self.present = self.voters = 0
        self.missing: list[str] = []  # running, and heard by nobody on this side
        self.unobserved: list[str] = []  # those of them that have no neighbour left to say so
        self.stopped: list[str] = []
        self.rebooted: list[str] = []
        self.unsynced: list[str] = []
        self.furthest, self.furthest_host = Position(), ""  # the best copy of the docket
        self.followed_term = 0  # the highest whose judge some host hears
        reports = observations.reports
        for name, entry in observations.membership.entries.items():
            received = reports.get(name)
            if entry.rebooted_ns is not None:
                self.rebooted.append(name)
            if entry.departed:
                self.stopped.append(name)
            elif received and entry.report and now_ns - received.at_ns < _MISSED_NS:
                self._count_present(name, entry.report, received.health)
            elif name in settled or name in liveness.absent:
                continue
            elif name in liveness.lost:
                self.running += 1
                self.missing.append(name)
            elif entry.report and (fresh := observations.fresh(now_ns, name)):
                self._count_present(name, entry.report, fresh.health)
            else:
                self.running += 1
                if not liveness.is_observed(name):
                    self.missing.append(name)
                    self.unobserved.append(name)

    def _count_present(self, name: str, report: Report, health: HealthReport) -> None:
        self.running += 1
        self.present += 1
        self.voters += report.vote
        if report.clock_summary and report.clock_summary.state == "unsynced":
            self.unsynced.append(name)
        if health.position > self.furthest:
            self.furthest, self.furthest_host = health.position, name
        if health.current and health.position.term > self.followed_term:
            self.followed_term = health.position.term
