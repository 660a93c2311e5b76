"""Opens and resolves incidents from the hosts' health reports."""

import dataclasses
from collections.abc import Callable, Collection, Iterator

from huygens._incidents import FABRIC_KINDS, OFF_KINDS, Kind, Resolution
from huygens._units import format_duration, some
from huygens.core.cluster.census import Census
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.candidate import MAX_NAMED, Candidate
from huygens.core.incidents.commands import Commands
from huygens.core.incidents.fabric_incidents import FabricIncidents
from huygens.core.incidents.lifecycle import Lifecycle
from huygens.core.incidents.liveness import Liveness
from huygens.core.incidents.localization import Localizer
from huygens.core.incidents.log import IncidentLog
from huygens.core.incidents.lost_groups import LostGroups
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import Figures, Incident, Report


class Evaluator:
    """Lasts for one term."""

    def __init__(
        self,
        now_ns: int,
        log: IncidentLog,
        observations: Observations,
        fabric: FabricMonitor,
        to_mesh: Callable[[int], int],
    ) -> None:
        self._log, self._observations, self._began_ns, self._to_mesh = log, observations, now_ns, to_mesh
        self.lifecycle = Lifecycle(now_ns, log, observations.membership, to_mesh)
        self.commands = Commands(log, self.lifecycle, observations, to_mesh)
        self._monitor, self._fabric = fabric, FabricIncidents(fabric, self.lifecycle)
        self._groups = LostGroups(observations, self.lifecycle)

    @property
    def _is_split(self) -> bool:
        return any(incident.kind == Kind.PARTITION for incident in self.lifecycle.about(None))

    def _verdicts(self, now_ns: int, liveness: Liveness) -> list[Candidate]:
        """A daemon that said goodbye is not suspect: it is reported only if its kernel stops too."""
        verdicts = []
        for name in liveness.lost:
            if not (candidate := liveness.verdict(name)):
                continue
            logged_ns = self._logged_since_last_report(name)
            goodbye_ns = liveness.goodbye_ns(name)
            stopped_ns = (
                logged_ns.get(Kind.AGENT_STOPPED) if goodbye_ns is None else self._to_mesh(goodbye_ns)
            )
            is_left = any(each.kind == Kind.HOST_LEFT for each in self.lifecycle.about(name))
            is_still_left = is_left and (Kind.HOST_LEFT in logged_ns or stopped_ns is not None)
            if candidate.kind != Kind.HOST_DOWN:
                verdicts += [candidate] * (stopped_ns is None and not is_still_left)
            elif is_still_left or self._has_left(now_ns, stopped_ns, candidate):
                summary = "huygensd said goodbye, and then its kernel stopped answering"
                verdicts.append(dataclasses.replace(candidate, kind=Kind.HOST_LEFT, summary=summary))
            else:
                verdicts.append(candidate)
        return verdicts

    def _logged_since_last_report(self, name: str) -> dict[str, int]:
        """When each of its open incidents began. Only the log remembers a goodbye through restarts."""
        entry = self._observations.membership.entries[name]
        reported_ns = self._to_mesh(entry.seen_ns - INCIDENTS.in_flight_ns) if entry.report else 0
        return {
            each.kind: each.since_ns for each in self.lifecycle.about(name) if each.since_ns > reported_ns
        }

    def _has_left(self, now_ns: int, stopped_ns: int | None, down: Candidate) -> bool:
        """`stopped_ns`: the mesh time of its goodbye."""
        is_soon = (
            stopped_ns is not None and self._to_mesh(down.since_ns) - stopped_ns <= INCIDENTS.shutdown_ns
        )
        return is_soon and not self._observations.membership.has_older_release(now_ns)

    def evaluate_alarms(self, now_ns: int, liveness: Liveness, *, is_mass: bool) -> None:
        if not is_mass and not self._is_split:
            verdicts = self._verdicts(now_ns, liveness)
            self._open_groups(now_ns, liveness, verdicts)
            for candidate in self._groups.with_parents(now_ns, liveness, verdicts):
                self.lifecycle.consider(now_ns, candidate)

    def _open_groups(self, now_ns: int, liveness: Liveness, verdicts: list[Candidate]) -> None:
        """Before their hosts' incidents, which name them."""
        for candidate in self._groups.candidates(now_ns, liveness, verdicts):
            self.lifecycle.consider(now_ns, candidate)

    def _of_fabric(self, now_ns: int, localizer: Localizer) -> Iterator[Candidate]:
        """A path that the fabric may explain waits until there is an incident to be its parent."""
        yield from self._fabric.candidates(now_ns)
        for path in localizer.fabric_symptoms():
            if parent := self._fabric.parent_of(path):
                yield dataclasses.replace(path, parent=parent)

    def evaluate(self, now_ns: int, liveness: Liveness, census: Census, *, is_mass: bool) -> None:
        """Once a second."""
        self.commands.expire(now_ns)
        self._supersede_replaced(now_ns)
        candidates, localizer = list(self._reboots(now_ns)), None
        unobserved = [name for name in census.unexplained if not liveness.is_observed(name)]
        unsynced = census.unsynced
        if liveness.is_mass_loss(census.running, missing := sorted(census.lost + unobserved)):
            candidates.append(self._partition(now_ns, missing, census.running))
        elif not is_mass and not self._is_split:
            verdicts = self._verdicts(now_ns, liveness)
            absent = dict.fromkeys(
                [*(each.member.name for each in census.stopped.entries()), *liveness.absent]
            )
            # A link that flaps is often caught in a short outage, which must not hide the flapping.
            silent = (each for each in verdicts if now_ns - each.since_ns >= INCIDENTS.cut_ns)
            explained = {*absent, *unobserved, *liveness.down, *(each.host or "" for each in silent)}
            explained |= {name for name in liveness.gone if not self._observations.fresh(now_ns, name)}
            localizer = Localizer(now_ns, self._observations, explained, self._monitor)
            candidates += [*verdicts, *filter(None, map(liveness.absence, absent))]
            candidates += [*self._minor(now_ns, unobserved, unsynced), *localizer.candidates()]
            self._open_groups(now_ns, liveness, verdicts)
            candidates = self._groups.with_parents(now_ns, liveness, candidates)
            candidates += self._of_fabric(now_ns, localizer)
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

    def _supersede_replaced(self, now_ns: int) -> None:
        """A host that is down has not recovered just because another machine has taken its name."""
        entries = self._observations.membership.entries
        for incident in [each for each in self._log.open.values() if each.kind in OFF_KINDS]:
            entry = entries.get(name := incident.host or "")
            if (
                entry
                and entry.is_fresh(now_ns)
                and incident.member
                and not incident.member.is_same_machine(entry.member)
            ):
                self._end_restart(name)
                summary = "another machine has taken its name"
                self.lifecycle.consider(
                    now_ns, Candidate(Kind.HOST_RESTARTED, entry.started_ns, summary, name)
                )
                self.lifecycle.resolve(incident, Resolution.SUPERSEDED)

    def _end_restart(self, name: str) -> None:
        for incident in self.lifecycle.about(name):
            if incident.kind == Kind.HOST_RESTARTED:
                self.lifecycle.resolve(incident, Resolution.SUPERSEDED)

    def _reboots(self, now_ns: int) -> Iterator[Candidate]:
        rebooted = self._observations.membership.take_rebooted()
        logged = self._log.incidents() if rebooted else ()
        announced = {(each.host, each.boot_id) for each in logged if each.kind == Kind.HOST_RESTARTED}
        for name, boot_id, rebooted_ns in rebooted:
            if now_ns - rebooted_ns < INCIDENTS.reboot_report_ns and (name, boot_id) not in announced:
                self._end_restart(name)
                yield Candidate(Kind.HOST_RESTARTED, rebooted_ns, "it has a new boot id", name)

    def _minor(self, now_ns: int, unobserved: list[str], unsynced: dict[str, Report]) -> Iterator[Candidate]:
        for name in unobserved:
            summary = "it does not report, and no neighbour is left to check it"
            since_ns = self._observations.membership.entries[name].seen_ns
            yield Candidate(Kind.HOST_SUSPECT, since_ns, summary, name, wait_ns=INCIDENTS.unobserved_ns)
        is_new = now_ns - self._began_ns < self._observations.membership.interval.scaled(
            INCIDENTS.first_sync_ns
        )
        wait_ns = INCIDENTS.first_sync_ns if is_new else INCIDENTS.unsynced_ns
        for name, report in unsynced.items():
            summary = f"its bound is {format_duration(report.shown_bound_ns)}"
            figures: Figures = {"bound_ns": report.shown_bound_ns}
            yield Candidate(Kind.CLOCK_UNSYNCED, now_ns, summary, name, figures=figures, wait_ns=wait_ns)

    def _is_healthy(
        self, incident: Incident, liveness: Liveness, localizer: Localizer | None, unsynced: Collection[str]
    ) -> bool:
        """It takes evidence of health, not just the lack of a candidate. In a partition nothing resolves."""
        if incident.kind in (Kind.PARTITION, Kind.HOST_RESTARTED):
            return True
        if localizer and incident.kind == Kind.GROUP_DOWN:
            return self._groups.is_healthy(incident, liveness)
        if localizer and incident.kind in FABRIC_KINDS:
            return self._fabric.is_healthy(incident)
        if not localizer or not incident.host:
            return localizer is not None
        # A kernel that answers ends only a suspicion. After a verdict, the address may be another host's.
        if incident.kind == Kind.HOST_SUSPECT and incident.host in liveness.absent:
            return True
        if not all(liveness.is_heard(name) for name in (incident.host, incident.peer) if name):
            return False
        if incident.network:
            is_congested = incident.kind == Kind.HOST_CONGESTED
            return not localizer.is_degraded(
                incident.host, incident.peer, incident.network, is_congested=is_congested
            )
        return incident.kind != Kind.CLOCK_UNSYNCED or incident.host not in unsynced

    def remember_silent(self, now_ns: int) -> None:
        """A coordinator that was away learns from the log of hosts that fell silent meanwhile."""
        mesh_ns, fresh_ns = (
            self._to_mesh(now_ns),
            self._observations.membership.interval.scaled(CLUSTER.fresh_ns),
        )
        for each in self._log.open.values():
            if each.member:
                silent_ns = max(mesh_ns - each.since_ns, fresh_ns)
                self._observations.membership.remember(
                    each.member, now_ns - silent_ns, tcp_open=each.tcp_open
                )

    def remove(self, now_ns: int, forgotten: Collection[str], forget_after_ns: int) -> None:
        """Ends the incidents of hosts silent for too long. A drain waits for its host's return."""
        if now_ns - self._began_ns > forget_after_ns:  # an earlier leader knew them, and this one never did
            names = {name for each in self._log.open.values() for name in (each.host, each.peer) if name}
            forgotten = names - self._observations.membership.entries.keys()
        for name in sorted(forgotten):
            for incident in self.lifecycle.about(name):
                if incident.kind != Kind.HOST_DRAINING:
                    self.lifecycle.resolve(incident, Resolution.REMOVED)
