"""What the open incidents mean for one job's workers."""

from collections import defaultdict
from collections.abc import Iterable

from huygens import Event, Kind
from huygens.migration._fleet import View
from huygens.migration._protocol import Worker


class Faults:
    def __init__(self, view: View, *, on_delay: bool) -> None:
        self._healthy, self._on_delay = view.healthy, on_delay
        self._about: dict[str | None, list[Event]] = defaultdict(list)
        self._cuts: dict[str | None, set[str | None]] = defaultdict(set)
        for each in view.incidents:
            self._about[each.host].append(each)
            if each.kind == Kind.PATH_DOWN:
                self._cuts[each.host].add(each.peer)
                self._cuts[each.peer].add(each.host)

    def has_rebooted(self, worker: Worker) -> bool:
        return any(
            each.kind == Kind.HOST_RESTARTED and each.boot_id != worker.boot_id
            for each in self._about[worker.host]
        )

    def is_down(self, worker: Worker) -> bool:
        return any(each.kind == Kind.HOST_DOWN for each in self._about[worker.host])

    def ailment(self, worker: Worker) -> str | None:
        """A reason to move it at the next step."""
        for each in self._about[worker.host]:
            if each.kind == Kind.HOST_DRAINING:
                return f"{worker.host} is draining"
            if each.kind == Kind.HOST_DEGRADED and (self._on_delay or tuple(each.causes) != ("delay",)):
                return f"{worker.host} is degraded"
        return None

    def cut_from(self, worker: Worker, others: Iterable[Worker | None]) -> list[str]:
        """The hosts of those that it cannot reach."""
        cuts = self._cuts[worker.host]
        return sorted({each.host for each in others if each and each.host in cuts}) if cuts else []

    def is_fit(self, worker: Worker, others: Iterable[Worker | None]) -> bool:
        return (
            worker.host in self._healthy
            and not self.has_rebooted(worker)
            and not self.cut_from(worker, others)
        )
