"""Sends a host's health reports to the coordinators, and fetches the incident log from the leader."""

from huygens._incidents import OFF_KINDS
from huygens._units import some
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.cluster.majority import is_mass_loss
from huygens.core.detector.link_monitor import LinkMonitor
from huygens.core.detector.tuning import DETECTOR
from huygens.core.incidents.replica import Replica
from huygens.core.probing.records import RecordQueue
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Catchup, HealthReport, LogUpdate, Position
from huygens.core.protocol.transport import Transport


class HealthReporter:
    def __init__(
        self,
        now_ns: int,
        identity: tuple[str, int],
        monitor: LinkMonitor,
        records: RecordQueue,
        replica: Replica,
        client: CoordinatorClient,
        transport: Transport,
    ) -> None:
        self._name, self._instance = identity
        self._monitor, self._records, self.replica = monitor, records, replica
        self._client, self._transport = client, transport
        self._number, self._pages_left = 0, DETECTOR.max_pages_per_interval
        self._watched_until_ns = self._started_ns = now_ns
        self._is_partitioned = False
        self.is_standby = False  # this host coordinates, so it may have to lead at any moment

    def is_current(self, now_ns: int) -> bool:
        """Whether the open incidents are those of the present."""
        return self._is_partitioned or self.replica.is_current(now_ns)

    def is_partitioned(self, now_ns: int) -> bool:
        return self._is_partitioned and not self.replica.is_current(now_ns)

    def _is_watched(self, now_ns: int) -> bool:
        return self.is_standby or 0 < self._watched_until_ns - now_ns <= DETECTOR.watched_ns

    def watch(self, now_ns: int) -> None:
        """Call every second or so while a program waits for events: the leader then sends them at once."""
        was_watched, self._watched_until_ns = self._is_watched(now_ns), now_ns + DETECTOR.watched_ns
        if not was_watched:
            self._send_report(now_ns)
            self.catch_up(now_ns)

    def health(self, now_ns: int) -> HealthReport:
        self._number += 1
        return HealthReport(
            name=self._name,
            instance=self._instance,
            number=self._number,
            position=self.replica.position,
            current=self.replica.is_current(now_ns),
            watched=self._is_watched(now_ns),
            stalled=self._records.is_stalled(now_ns),
            steady=len(self._monitor.steady(now_ns)),
            findings=self._monitor.findings(now_ns),
            tcp_open=self._monitor.is_tcp_open(),
            secondary_links=self._monitor.secondary_links(),
        )

    def _send_report(self, now_ns: int) -> None:
        if self._records.is_running:
            self._client.broadcast(now_ns, self.health(now_ns))

    def update(self, now_ns: int) -> None:
        if self._monitor.update(now_ns, self._records.last.rounds):
            self._send_report(now_ns)

    def catch_up(self, now_ns: int) -> None:
        if route := self.replica.route:
            self._transport.send(now_ns, self._client.current(route), Catchup(self.replica.position))

    def receive(self, now_ns: int, route: Route, update: LogUpdate, *, relayed: bool = False) -> None:
        """Only hosts that need the incident log now fetch it page after page; the rest get one a second."""
        has_more = self.replica.receive(now_ns, None if relayed else route, update)
        if has_more and not relayed and self._is_watched(now_ns):
            self._transport.send(now_ns, route, Catchup(self.replica.position))
        elif self._is_partitioned and self.replica.heard_ns == now_ns:
            self._is_partitioned = False
            self.replica.resolve_partition()

    def share(self, now_ns: int, route: Route, base: Position, *, from_leader: bool) -> None:
        """Any host serves its copy, since a coordinator that is about to take over may be behind."""
        if self._pages_left and self.replica.log.leader:
            self._pages_left -= 1
            update = self.replica.log.update_after(base, from_leader=from_leader, is_asked=True)
            self._transport.send(now_ns, route, update)

    def check_partition(self, now_ns: int, time_ns: int) -> None:
        """Call twice a second. `time_ns` is mesh time."""
        unheard_ns, scaled = (
            abs(now_ns - (self.replica.heard_ns or self._started_ns)),
            self._client.interval.scaled,
        )
        self._is_partitioned, self._pages_left = False, DETECTOR.max_pages_per_interval
        if unheard_ns < scaled(DETECTOR.update_overdue_ns):
            if self.replica.heard_ns:
                self.replica.resolve_partition()
            return
        if self._is_watched(now_ns):
            self.catch_up(now_ns)
        if unheard_ns < scaled(DETECTOR.partitioned_ns) or self._records.is_stalled(now_ns):
            return
        settled = {incident.host for incident in self.replica.log.open.values() if incident.kind in OFF_KINDS}
        lost, steady = self._monitor.lost() - settled, len(self._monitor.steady(now_ns))
        is_minority = self._client.is_minority(now_ns) or len(lost) > steady
        if lost and (is_minority or is_mass_loss(len(lost), len(lost) + steady + 1)):
            self._is_partitioned = True
            why = f"this host hears no leader, and has lost {some(lost)}"
            self.replica.open_partition(max(time_ns - unheard_ns, 0), why)
