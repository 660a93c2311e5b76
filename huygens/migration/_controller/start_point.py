"""Finds the latest step that the workers' memory holds whole, and says who fetches what from whom."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from huygens.migration._protocol import NO_STEP, Address, Replicas, Source, StartPoint, WorkerReport


def _holders(step: int, replicas: Replicas, reports: Iterable[WorkerReport]) -> dict[int, list[Source]]:
    """By the lowest of each set of replicas."""
    holders = defaultdict(list)
    for report in reports:
        for held, owner in report.holdings.states:
            if held == step and owner < len(replicas):
                holders[replicas[owner]].append(Source(report.address, owner))
    return holders


def latest_whole(reports: Sequence[WorkerReport]) -> tuple[int, Replicas, Address]:
    """The step, its replicas, and who has its votes."""
    voted = [(*item, each.address) for each in reports for item in each.holdings.votes.items()]
    by_step = {each[0]: each for each in voted}
    for step, replicas, address in sorted(by_step.values(), reverse=True):
        if _holders(step, replicas, reports).keys() == set(replicas):
            return step, replicas, address
    return NO_STEP, (), ("", 0)


def choose_backups(places: Sequence[tuple[str, str]]) -> tuple[int, ...]:
    """`places`: each rank's rack and host. A copy goes to another rack if it can, or else another host."""
    size, loads, backups = len(places), Counter[int](), []
    for rank, (rack, host) in enumerate(places):
        others = ((rank + ahead) % size for ahead in range(1, size))
        backup = min(others, key=lambda each: (places[each][1] == host, places[each][0] == rack, loads[each]))
        loads[backup] += 1
        backups.append(backup)
    return tuple(backups)


def start_point(
    ranks: Sequence[WorkerReport], leaving: Sequence[WorkerReport], places: Sequence[tuple[str, str]]
) -> StartPoint:
    everyone, sources, loads = [*ranks, *leaving], {}, Counter[Address]()
    step, replicas, votes_from = latest_whole(everyone)
    holders = _holders(step, replicas, everyone)
    for rank, report in enumerate(ranks if step != NO_STEP else ()):
        if (step, rank) not in report.holdings.states and report.holdings.reaches != step:
            source = sources[rank] = min(holders[replicas[rank]], key=lambda each: loads[each.address])
            loads[source.address] += 1
    return StartPoint(
        step, tuple(each.address for each in ranks), choose_backups(places), votes_from, sources
    )
