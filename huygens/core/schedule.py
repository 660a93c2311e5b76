"""The one-second cycle. Hosts keep it in mesh time, so each task finds the last one's results fresh."""

from enum import Enum, auto

from huygens._units import MS, SECOND
from huygens.core.tuning import CORE


class Task(Enum):
    EXCHANGE = auto()
    MEASURE = auto()
    REPORT = auto()
    SOLVE = auto()


def _spread_ns(hosts: int) -> int:
    return min(hosts * CORE.spread_per_host_ns, CORE.max_spread_ns)


def report_phase_ns(host_id: int, hosts: int) -> int:
    return CORE.task_gap_ns + _spread_ns(hosts) * (host_id % 1024) // 1024


class Turns:
    """Which of a host's seconds have a report, and which reports have paths."""

    def __init__(self, host_id: int) -> None:
        # The mesh's size, as last known. Forgetting it in an outage would make all hosts report at once.
        self.hosts = 0
        self._seconds, self._reports, self._seconds_left = host_id >> 10, host_id >> 30, 0

    def take_report(self, interval_s: int) -> int:
        """Call once a second. Returns the interval that the report must state, or 0 if none is due.

        A host keeps to the interval that it last stated, so a coordinator knows how long to wait.
        """
        self._seconds, self._seconds_left = self._seconds + 1, self._seconds_left - 1
        if self._seconds_left > 0 and self._seconds % interval_s:
            return 0
        self._seconds_left = interval_s
        return interval_s

    def take_paths(self) -> bool:
        """Paths change slowly, and take a report into a second datagram. A large mesh takes turns."""
        self._reports += 1
        return self.hosts <= CORE.large_mesh_hosts or self._reports % CORE.reports_per_paths == 0


class Schedule:
    def __init__(self, now_ns: int, host_id: int) -> None:
        self.turns, self._host_id = Turns(host_id), host_id
        self._due_ns = dict.fromkeys((Task.EXCHANGE, Task.MEASURE, Task.REPORT), now_ns)

    def add(self, now_ns: int, task: Task) -> None:
        self._due_ns[task] = now_ns + CORE.task_gap_ns

    @property
    def next_ns(self) -> int:
        return min(self._due_ns.values())

    def take_due(self, now_ns: int, mesh_ns: int) -> list[Task]:
        """The tasks to run now, in order. Each is then scheduled for its next place in the cycle."""
        plan = {
            Task.EXCHANGE: (SECOND // 2, 0),
            Task.MEASURE: (SECOND // 2, CORE.task_gap_ns),
            Task.REPORT: (SECOND, report_phase_ns(self._host_id, self.turns.hosts)),
            Task.SOLVE: (SECOND, 2 * CORE.task_gap_ns + _spread_ns(self.turns.hosts)),
        }
        # The second test catches an oscillator that jumped back.
        due = [task for task, due_ns in self._due_ns.items() if not 2 * MS < due_ns - now_ns < 2 * SECOND]
        for task in due:
            period_ns, phase_ns = plan[task]
            wait_ns = (phase_ns - mesh_ns) % period_ns
            self._due_ns[task] = now_ns + (wait_ns if wait_ns > period_ns // 10 else wait_ns + period_ns)
        return due
