"""Carries out what operators ask of the leader: drain, undrain and forget. Each may be asked twice."""

from collections.abc import Callable

from msgspec.structs import replace

from huygens._incidents import Kind, Resolution
from huygens.core.incidents.lifecycle import Lifecycle
from huygens.core.incidents.log import FORGOTTEN, IncidentLog
from huygens.core.incidents.observations import Observations
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.messages import MAX_VALUE, Answer, Command, Incident, text

_COMMAND_KEY = "order"  # in the evidence, as version 1 of the stored log has it


class Commands:
    def __init__(
        self,
        log: IncidentLog,
        lifecycle: Lifecycle,
        observations: Observations,
        to_mesh: Callable[[int], int],
    ) -> None:
        self._log, self._lifecycle = log, lifecycle
        self._observations, self._to_mesh = observations, to_mesh

    def execute(self, now_ns: int, command: Command) -> Answer:
        incidents = self._lifecycle.about(command.host)
        drains = {incident.source: incident for incident in incidents if incident.kind == Kind.HOST_DRAINING}
        is_member = command.host in self._observations.membership.entries
        if not is_member and not incidents and not self._repeats(command):
            return Answer(command.id, "unknown", reason=text(f"the mesh has no host named {command.host}"))
        if command.verb == "forget":
            if self._observations.fresh(now_ns, command.host):
                why = f"huygensd runs on {command.host}, and would join again at once: stop it first"
                return Answer(command.id, "pending", reason=text(why))
            self._forget(now_ns, command, incidents)
        elif command.verb == "undrain":
            if command.source in drains:
                self._lifecycle.resolve(drains[command.source], Resolution.RECOVERED)
        elif command.source in drains or (
            len(drains) < INCIDENTS.max_drain_sources and len(self._log.open) < INCIDENTS.max_open
        ):
            self._drain(now_ns, command, drains.get(command.source))
        else:
            why = f"{command.host} is drained by {len(drains)} sources already, and no more are taken"
            return Answer(command.id, "unavailable", reason=text(why))
        return Answer(command.id, "ok", edition=self._log.position.serial)

    def _repeats(self, command: Command) -> bool:
        return any(incident.evidence.get(_COMMAND_KEY) == command.id for incident in self._log.incidents())

    def _drain(self, now_ns: int, command: Command, incident: Incident | None) -> None:
        mesh_ns = self._to_mesh(now_ns)
        until_ns = None if command.ttl_ns is None else min(mesh_ns + command.ttl_ns, MAX_VALUE)
        evidence = {"summary": command.reason or "no reason was given", "reason": command.reason}
        wanted = replace(
            incident or Incident(0, Kind.HOST_DRAINING, 0, 0, mesh_ns, command.host, source=command.source),
            evidence=evidence | ({"until_ns": until_ns} if until_ns else {}),
            until_ns=until_ns,
        )
        if not incident:
            self._lifecycle.open(now_ns, wanted)
        elif wanted != incident:
            self._log.write(wanted)

    def _forget(self, now_ns: int, command: Command, incidents: list[Incident]) -> None:
        for incident in incidents:
            self._lifecycle.resolve(incident, Resolution.REMOVED)
        if not self._repeats(command):
            notice = Incident(
                0, FORGOTTEN, 0, 0, self._to_mesh(now_ns), command.host, evidence={_COMMAND_KEY: command.id}
            )
            self._lifecycle.open(now_ns, replace(notice, resolution=Resolution.REMOVED))

    def expire(self, now_ns: int) -> None:
        mesh_ns = self._to_mesh(now_ns)
        for incident in [
            each for each in self._log.open.values() if each.until_ns and each.until_ns <= mesh_ns
        ]:
            self._lifecycle.resolve(incident, Resolution.RECOVERED)
