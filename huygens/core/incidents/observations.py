"""The latest health report of every member, as one coordinator has heard it."""

from msgspec import Struct

from huygens.core.cluster.membership import Membership
from huygens.core.incidents.tuning import INCIDENTS
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import HealthReport


class ReceivedReport(Struct, frozen=True, gc=False):
    health: HealthReport
    at_ns: int


class Observations:
    def __init__(self, membership: Membership) -> None:
        self.membership = membership
        self.reports: dict[str, ReceivedReport] = {}
        self._with_findings: dict[str, ReceivedReport] = {}
        self._watched: set[str] = set()

    def take(self, now_ns: int, health: HealthReport) -> bool:
        """False if it is old, or not from the daemon that holds the name."""
        name = health.name
        entry, last = self.membership.entries.get(name), self.reports.get(name)
        if not entry or not entry.report or entry.report.instance != health.instance:
            return False
        if last and last.health.instance == health.instance and last.health.number >= health.number:
            return False
        received = self.reports[name] = ReceivedReport(health, now_ns)
        if health.findings:
            self._with_findings[name] = received
        elif last and last.health.findings:
            self._with_findings.pop(name, None)
        if health.watched:
            self._watched.add(name)
        return True

    @property
    def troubled(self) -> int:
        """How many hosts have findings."""
        return len(self._with_findings)

    def fresh(self, now_ns: int, name: str) -> ReceivedReport | None:
        entry, received = self.membership.entries.get(name), self.reports.get(name)
        is_fresh = entry and received and not entry.departed and abs(now_ns - received.at_ns) < entry.fresh_ns
        return received if is_fresh else None

    def with_findings(self, now_ns: int) -> list[ReceivedReport]:
        self._with_findings = {
            name: each for name, each in self._with_findings.items() if self.fresh(now_ns, name)
        }
        return [each for each in self._with_findings.values() if not each.health.stalled]

    def set_aside(self, received: ReceivedReport) -> None:
        """Its findings say nothing new. They are left out until the host's next report."""
        del self._with_findings[received.health.name]

    def watchers(self, now_ns: int) -> list[tuple[Route, HealthReport]]:
        """The hosts that want each change at once."""
        is_small = len(self.reports) <= INCIDENTS.small_mesh_hosts
        fresh = filter(
            None, (self.fresh(now_ns, name) for name in sorted(self.reports if is_small else self._watched))
        )
        watching = [each.health for each in fresh if is_small or each.health.watched]
        self._watched = {each.name for each in watching if each.watched}
        return [(route, each) for each in watching if (route := self.membership.entries[each.name].route)]

    def prune(self) -> None:
        if len(self.reports) > len(self.membership.entries):
            self.reports = {key: each for key, each in self.reports.items() if key in self.membership.entries}
