"""The one-second cycle. Hosts keep it in mesh time, so each step finds the last one's results fresh."""

from enum import Enum, auto

from huygens._units import MS, SECOND, US

_SPREAD_PER_HOST_NS = 70 * US  # reports of a large mesh are staggered, so that no socket overflows
_MAX_SPREAD_NS = 700 * MS
_LARGE_MESH = 1000  # hosts
_REPORTS_PER_PATHS = 4


class Step(Enum):
    EXCHANGE = auto()
    DIGEST = auto()
    REPORT = auto()
    SOLVE = auto()


def _spread_ns(hosts: int) -> int:
    return min(hosts * _SPREAD_PER_HOST_NS, _MAX_SPREAD_NS)


def report_phase_ns(host_id: int, hosts: int) -> int:
    return 100 * MS + _spread_ns(hosts) * (host_id % 1024) // 1024


def carries_paths(host_id: int, report: int, hosts: int) -> bool:
    """Paths change slowly, and take a report into a second datagram. In a large mesh, hosts take turns."""
    return hosts <= _LARGE_MESH or (host_id // 1024 + report) % _REPORTS_PER_PATHS == 0


class Schedule:
    def __init__(self, now_ns: int, host_id: int) -> None:
        # The mesh's size, as last known. Forgetting it in an outage would make all hosts report at once.
        self.hosts = 0
        self._host_id, self._reports = host_id, 0
        self._due_ns = dict.fromkeys((Step.EXCHANGE, Step.DIGEST, Step.REPORT), now_ns)

    def add(self, now_ns: int, step: Step) -> None:
        self._due_ns[step] = now_ns + 100 * MS

    @property
    def next_ns(self) -> int:
        return min(self._due_ns.values())

    def take_turn_for_paths(self) -> bool:
        """Call once for each report."""
        self._reports += 1
        return carries_paths(self._host_id, self._reports, self.hosts)

    def take_due(self, now_ns: int, mesh_ns: int) -> list[Step]:
        """The steps to run now, in order. Each is then booked for its next place in the cycle."""
        plan = {
            Step.EXCHANGE: (SECOND // 2, 0),
            Step.DIGEST: (SECOND // 2, 100 * MS),
            Step.REPORT: (SECOND, report_phase_ns(self._host_id, self.hosts)),
            Step.SOLVE: (SECOND, 200 * MS + _spread_ns(self.hosts)),
        }
        # The second test catches an oscillator that jumped back.
        due = [step for step, due_ns in self._due_ns.items() if not 2 * MS < due_ns - now_ns < 2 * SECOND]
        for step in due:
            period_ns, phase_ns = plan[step]
            wait_ns = (phase_ns - mesh_ns) % period_ns
            self._due_ns[step] = now_ns + (wait_ns if wait_ns > period_ns // 10 else wait_ns + period_ns)
        return due
