"""Puts a mesh's hosts and paths in order, worst first."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median_low

from huygens._types import Delay, HostClock

_SEVERITY = "synced", "stopped", "starting", "holdover", "unsynced", "silent"
_NOTABLE_LOSS = 0.005  # less does not outrank a long delay


@dataclass(frozen=True)
class Row:
    """Delays and losses are those of a host's median path, so that a faulty host ranks above its peers."""

    name: str
    state: str
    offset_ns: int | None
    error_ns: int | None
    bound_ns: int | None
    in_p99_ns: int | None
    out_p99_ns: int | None
    in_loss: float | None
    out_loss: float | None


@dataclass(frozen=True)
class Ranking:
    hosts: list[Row]
    delays: list[Delay]

    def ends_of_worst(self, count: int) -> list[str]:
        """The hosts for a matrix. Most pairs of a large mesh are not probed, so it starts from paths."""
        chosen: dict[str, None] = {}
        for path in self.delays:
            if len(chosen.keys() | {path.src, path.dst}) <= count:
                chosen |= {path.src: None, path.dst: None}
            if len(chosen) == count:
                break
        return [host.name for host in self.hosts if host.name in chosen]


def _badness(loss: float | None, p99_ns: int | None) -> tuple[float, int]:
    return loss if loss and loss >= _NOTABLE_LOSS else 0.0, p99_ns or 0


def _typical(paths: list[Delay]) -> tuple[int | None, float | None]:
    delays = [each.p99_ns for each in paths if each.p99_ns is not None]
    return median_low(delays) if delays else None, median_low(each.loss for each in paths) if paths else None


def _row_badness(row: Row) -> tuple[int, tuple[float, int]]:
    severity = _SEVERITY.index(row.state) if row.state in _SEVERITY else len(_SEVERITY)
    return severity, max(_badness(row.in_loss, row.in_p99_ns), _badness(row.out_loss, row.out_p99_ns))


def rank(clocks: list[HostClock], delays: list[Delay]) -> Ranking:
    inbound, outbound = defaultdict(list), defaultdict(list)
    for path in delays:
        inbound[path.dst].append(path)
        outbound[path.src].append(path)
    rows = []
    for host in clocks:
        (in_ns, in_loss), (out_ns, out_loss) = _typical(inbound[host.name]), _typical(outbound[host.name])
        clock = host.offset_ns, host.error_ns, host.bound_ns
        rows.append(Row(host.name, host.state, *clock, in_ns, out_ns, in_loss, out_loss))
    return Ranking(
        sorted(rows, key=_row_badness, reverse=True),
        sorted(delays, key=lambda path: _badness(path.loss, path.p99_ns), reverse=True),
    )
