"""Opens and resolves incidents from the hosts' health reports."""

from collections.abc import Callable, Collection, Iterator

from huygens._incidents import Kind, Resolution
from huygens._types import State
from huygens._units import format_duration, some
from huygens.core.cluster.census import Census, is_mass_loss
from huygens.core.incidents.candidate import MAX_NAMED, Candidate
from huygens.core.incidents.commands import Commands
from huygens.core.incidents.lifecycle import Lifecycle
from huygens.core.incidents.liveness import Liveness
from huygens.core.incidents.localization import Localizer
from huygens.core.incidents.log import IncidentLog
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Figures, Incident, Report


def _is_unsynced(report: Report) -> bool:
    return report.clock_summary is not None and report.clock_summary.state == State.UNSYNCED


class Evaluator:
    """Lasts for one term."""

    def __init__(
        self, now_ns: int, log: IncidentLog, observations: Observations, to_mesh: Callable[[int], int]
    ) -> None:
        self._log, self._observations, self._began_ns = log, observations, now_ns
        self.lifecycle = Lifecycle(now_ns, log, observations.membership, to_mesh)
        self.commands = Commands(log, self.lifecycle, observations, to_mesh)

    @property
    def _is_split(self) -> bool:
        return any(incident.kind == Kind.PARTITION for incident in self.lifecycle.about(None))

    def _verdicts(self, liveness: Liveness) -> list[Candidate]:
        """A daemon that said goodbye is not suspect: it is reported only if its kernel stops too."""
        entries = self._observations.membership.entries
        return [
            candidate
            for name in liveness.lost
            if (candidate := liveness.verdict(name))
            and (candidate.kind == Kind.HOST_DOWN or not entries[name].departed)
        ]

    def evaluate_alarms(self, now_ns: int, liveness: Liveness, *, is_mass: bool) -> None:
        if not is_mass and not self._is_split:
            for candidate in self._verdicts(liveness):
                self.lifecycle.consider(now_ns, candidate)

    def evaluate(self, now_ns: int, liveness: Liveness, census: Census, *, is_mass: bool) -> None:
        """Once a second."""
        self.commands.expire(now_ns)
        candidates, localizer = list(self._reboots(now_ns)), None
        unobserved = [name for name in census.unexplained if not liveness.is_observed(name)]
        unsynced = {each.member.name: each for each in census.reports if _is_unsynced(each)}
        if is_mass_loss(len(missing := sorted(census.lost + unobserved)), census.running):
            candidates.append(self._partition(now_ns, missing, census.running))
        elif not is_mass and not self._is_split:
            verdicts = self._verdicts(liveness)
            absent = dict.fromkeys([*(each.member.name for each in census.stopped), *liveness.absent])
            gone = {*absent, *unobserved, *(each.host or "" for each in verdicts)}
            localizer = Localizer(now_ns, self._observations, gone)
            candidates += [*verdicts, *filter(None, map(liveness.absence, absent))]
            candidates += [*self._minor(now_ns, unobserved, unsynced), *localizer.candidates()]
        self.lifecycle.review(
            now_ns, candidates, lambda each: self._is_healthy(each, liveness, localizer, unsynced)
        )

    def _partition(self, now_ns: int, lost: list[str], running: int) -> Candidate:
        heard_ns = [each.at_ns for name in lost if (each := self._observations.reports.get(name))]
        return Candidate(
            Kind.PARTITION,
            max(heard_ns, default=now_ns),
            f"{len(lost)} of {running} running hosts were lost at once: {some(lost)}",
            figures={"lost": tuple(lost[:MAX_NAMED]), "count": len(lost), "running": running},
        )

    def _reboots(self, now_ns: int) -> Iterator[Candidate]:
        rebooted = [
            each for each in self._observations.membership.entries.values() if each.rebooted_ns is not None
        ]
        logged = self._log.incidents() if rebooted else ()
        announced = {(each.host, each.boot_id) for each in logged if each.kind == Kind.HOST_RESTARTED}
        for entry in rebooted:
            name, rebooted_ns, entry.rebooted_ns = entry.member.name, entry.rebooted_ns, None
            is_recent = rebooted_ns and now_ns - rebooted_ns < INCIDENTS.reboot_report_ns
            if rebooted_ns and is_recent and (name, entry.member.boot_id) not in announced:
                for incident in self.lifecycle.about(name):
                    if incident.kind == Kind.HOST_RESTARTED:
                        self.lifecycle.resolve(incident, Resolution.SUPERSEDED)
                yield Candidate(Kind.HOST_RESTARTED, rebooted_ns, "it has a new boot id", name)

    def _minor(self, now_ns: int, unobserved: list[str], unsynced: dict[str, Report]) -> Iterator[Candidate]:
        for name in unobserved:
            summary = "it does not report, and no neighbour is left to check it"
            since_ns = self._observations.membership.entries[name].seen_ns
            yield Candidate(Kind.HOST_SUSPECT, since_ns, summary, name, wait_ns=INCIDENTS.unobserved_ns)
        for name, report in unsynced.items():
            summary = f"its bound is {format_duration(report.shown_bound_ns)}"
            figures: Figures = {"bound_ns": report.shown_bound_ns}
            yield Candidate(
                Kind.CLOCK_UNSYNCED, now_ns, summary, name, figures=figures, wait_ns=INCIDENTS.unsynced_ns
            )

    @staticmethod
    def _is_healthy(
        incident: Incident, liveness: Liveness, localizer: Localizer | None, unsynced: Collection[str]
    ) -> bool:
        """It takes evidence of health, not just the lack of a candidate. In a partition nothing resolves."""
        if incident.kind in (Kind.PARTITION, Kind.HOST_RESTARTED):
            return True
        if not localizer or not incident.host:
            return localizer is not None
        if incident.kind in (Kind.HOST_DOWN, Kind.HOST_SUSPECT) and incident.host in liveness.absent:
            return True
        if not all(liveness.is_heard(name) for name in (incident.host, incident.peer) if name):
            return False
        if incident.network:
            is_congested = incident.kind == Kind.HOST_CONGESTED
            return not localizer.is_degraded(
                incident.host, incident.peer, incident.network, is_congested=is_congested
            )
        return incident.kind != Kind.CLOCK_UNSYNCED or incident.host not in unsynced

    def remove(self, now_ns: int, forgotten: Collection[str], forget_after_ns: int) -> None:
        """Ends the incidents of hosts silent for too long. A drain waits for its host's return."""
        if now_ns - self._began_ns > forget_after_ns:  # an earlier leader knew them, and this one never did
            names = {name for each in self._log.open.values() for name in (each.host, each.peer) if name}
            forgotten = names - self._observations.membership.entries.keys()
        for name in sorted(forgotten):
            for incident in self.lifecycle.about(name):
                if incident.kind != Kind.HOST_DRAINING:
                    self.lifecycle.resolve(incident, Resolution.REMOVED)
