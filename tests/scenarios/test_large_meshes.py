"""What hosts do to spare the coordinator of a large mesh. The sizes are scaled down, so that six will do."""

import pytest

from huygens._units import MS, SECOND
from huygens.core.protocol.messages import Report
from huygens.core.queries import answers
from huygens.core.tuning import CORE
from support.worlds import SYNCED, fetch, settled


def tap_reports(world, name):
    """A list that fills with the true time of each report to the first coordinator, and the report."""
    transport, reports = world.hosts[name].agent.transport, []

    def send(now_ns, route, message, send=transport.send):
        if isinstance(message, Report) and message.rank == 0:
            reports.append((world.now_ns, message))
        send(now_ns, route, message)

    transport.send = send
    return reports


@pytest.mark.parametrize(("large", "with_paths", "oldest_s"), [(5, 3, 4), (6, 12, 1)])
def test_paths_are_sent_in_turns_and_the_table_stays_whole(monkeypatch, large, with_paths, oldest_s):
    monkeypatch.setitem(vars(CORE), "large_mesh_hosts", large)
    world = settled(hosts=6)
    reports = tap_reports(world, "h4")
    assert world.run(12).states == SYNCED
    assert (len(reports), sum(bool(each.paths) for _, each in reports)) == (12, with_paths)
    ages_ns = []
    for _ in range(4):
        world.run(3)
        table = answers.read_paths(fetch(world, "h3", "paths"))
        assert len(table) == 30
        assert all(each.p50_ns > 0 for each in table)
        ages_ns += [each.age_ns for each in table]
    assert oldest_s - 1 < max(ages_ns) / SECOND < oldest_s + 1


def test_reports_stay_staggered_while_no_coordinator_answers(monkeypatch):
    """Or they would all meet it in the instant that it returns."""
    monkeypatch.setitem(vars(CORE), "spread_per_host_ns", 100 * MS)
    world = settled(hosts=6, coordinators=1)
    taps = [tap_reports(world, name) for name in list(world.hosts)[1:]]
    world.run(1)
    world.kill("h1")
    world.run(8)
    for reports in taps:
        first_ns = reports[0][0]
        assert [round((at_ns - first_ns) / SECOND, 2) for at_ns, _ in reports] == list(range(9))
