"""What the open incidents mean for one job's workers."""

from collections import defaultdict
from collections.abc import Iterable

from huygens import Event, Kind
from huygens.migration._controller.mesh_monitor import MeshView, is_congestion
from huygens.migration._protocol import Worker


class Faults:
    def __init__(self, view: MeshView, *, on_delay: bool) -> None:
        self._healthy, self._on_delay = view.healthy, on_delay
        self._by_host: dict[str | None, list[Event]] = defaultdict(list)
        self._down_paths: dict[str | None, set[str | None]] = defaultdict(set)
        self._cut_by_fabric: set[frozenset[str | None]] = set()
        down_networks = {each.network for each in view.incidents if each.kind == Kind.NETWORK_DOWN}
        for each in view.incidents:
            if each.network and each.network in down_networks:
                continue  # a spare would have lost that network too
            self._by_host[each.host].append(each)
            if each.kind == Kind.PATH_DOWN:
                self._down_paths[each.host].add(each.peer)
                self._down_paths[each.peer].add(each.host)
                if each.parent:
                    self._cut_by_fabric.add(frozenset((each.host, each.peer)))

    def has_rebooted(self, worker: Worker) -> bool:
        return any(
            each.kind == Kind.HOST_RESTARTED and each.boot_id != worker.boot_id
            for each in self._by_host[worker.host]
        )

    def is_down(self, worker: Worker) -> bool:
        return any(each.kind in (Kind.HOST_DOWN, Kind.HOST_LEFT) for each in self._by_host[worker.host])

    def reason_to_move(self, worker: Worker) -> str | None:
        """Why its rank should move after the current step, if it should."""
        for each in self._by_host[worker.host]:
            if each.kind == Kind.HOST_DRAINING:
                return f"{worker.host} is draining"
            if self._on_delay and is_congestion(each):
                return f"{worker.host} is congested"
            if each.kind == Kind.HOST_DEGRADED and not is_congestion(each):
                return f"{worker.host} is degraded"
        return None

    def unreachable_hosts(self, worker: Worker, others: Iterable[Worker | None]) -> list[str]:
        """The hosts of the other workers that it cannot reach."""
        peers = self._down_paths[worker.host]
        return sorted({each.host for each in others if each and each.host in peers}) if peers else []

    def is_cut_by_fabric(self, worker: Worker, hosts: Iterable[str]) -> bool:
        """Whether a link or a switch explains why it cannot reach each of these hosts."""
        return all(frozenset((worker.host, host)) in self._cut_by_fabric for host in hosts)

    def is_eligible(self, worker: Worker, others: Iterable[Worker | None]) -> bool:
        return (
            worker.host in self._healthy
            and not self.has_rebooted(worker)
            and not self.reason_to_move(worker)
            and not self.unreachable_hosts(worker, others)
        )
