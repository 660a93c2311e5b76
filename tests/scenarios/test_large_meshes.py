"""What hosts do to spare the coordinator of a large mesh. The sizes are scaled down, so that six will do."""

from dataclasses import replace

import pytest

from huygens._units import MS, SECOND
from huygens.core.coordinator.tuning import COORDINATOR
from huygens.core.incidents.localization import Localizer
from huygens.core.protocol.messages import Brief, Report
from huygens.core.queries import answers
from huygens.core.status import notes
from huygens.core.timescale.tuning import TIMESCALE
from huygens.core.tuning import CORE
from support.incidents import opened, still_open, watched
from support.worlds import SYNCED, assert_sound, fetch, settled


def tap_reports(world, name):
    """A list that fills with the true time of each report to the first coordinator, and the report."""
    transport, reports = world.hosts[name].agent.transport, []

    def send(now_ns, route, message, *rest, send=transport.send):
        if isinstance(message, Report | Brief) and route.remote == world.hosts["h1"].addresses[0].ip:
            reports.append((world.now_ns, message))
        send(now_ns, route, message, *rest)

    transport.send = send
    return reports


@pytest.mark.parametrize(("large", "with_paths", "oldest_s"), [(5, 2, 8), (6, 16, 1)])
def test_paths_are_sent_in_turns_and_the_table_stays_whole(monkeypatch, large, with_paths, oldest_s):
    monkeypatch.setitem(vars(CORE), "large_mesh_hosts", large)
    world = settled(hosts=6)
    reports = tap_reports(world, "h4")
    assert world.run(16).states == SYNCED
    assert (len(reports), sum(bool(each.paths) for _, each in reports)) == (16, with_paths)
    ages_ns = []
    for _ in range(8):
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


def test_reports_are_brief_and_whole_again_for_a_coordinator_that_has_restarted(monkeypatch):
    monkeypatch.setitem(vars(CORE), "large_mesh_hosts", 5)
    monkeypatch.setitem(vars(TIMESCALE), "max_echoes", 1)
    world = settled(15, hosts=6, coordinators=1)
    reports = tap_reports(world, "h4")
    world.run(5)
    assert {type(each) for _, each in reports} == {Brief}
    world.kill("h1")
    world.start("h1")
    assert world.run(15).during(10).states == SYNCED
    assert (Report in {type(each) for _, each in reports}, type(reports[-1][1])) == (True, Brief)
    assert_sound(world.record)


def overloaded(monkeypatch):
    """A step takes 2.8 s."""
    monkeypatch.setitem(vars(CORE), "large_mesh_hosts", 5)
    world = watched(6, timed=True)
    world.setup = replace(world.setup, compute_ns=1400 * MS)
    world.run(20)
    return world


def intervals_s(world):
    return {host.agent.client.interval.seconds for host in world.hosts.values() if host.daemon}


def test_an_overloaded_coordinator_slows_all_hosts_alike_and_says_so(monkeypatch):
    world = overloaded(monkeypatch)
    taps = [tap_reports(world, name) for name in list(world.hosts)[2:]]
    assert world.run(60).states == SYNCED
    counts = [len(each) for each in taps]
    assert max(counts) - min(counts) <= 3
    assert max(counts) < 50
    while intervals_s(world) == {1}:
        world.run(1)
    world.run(1)
    assert "a coordinator is overloaded, so hosts report every" in " ".join(
        notes(world.hosts["h5"].agent, world.raw_ns("h5"))
    )
    assert opened(world) == []
    world.setup = replace(world.setup, compute_ns=100 * MS)
    world.run(100)
    assert (intervals_s(world), opened(world)) == ({1}, [])
    assert_sound(world.record)


def test_a_death_is_named_at_once_during_an_overload(monkeypatch):
    world = overloaded(monkeypatch)
    world.power_off("h5")
    world.run(2)
    assert still_open(world) == ["host_down h5"]


def test_after_a_mass_failure_the_steps_judge_in_the_background(monkeypatch):
    monkeypatch.setitem(vars(CORE), "large_mesh_hosts", 5)
    for limit in ("max_alarm_findings", "max_troubled_hosts"):
        monkeypatch.setitem(vars(COORDINATOR), limit, 1)
    world = watched(8)
    for name in ("h5", "h6"):
        world.power_off(name)
        world.run(8)
    assert still_open(world) == ["host_down h5", "host_down h6"]


def test_findings_about_a_host_that_is_down_cost_the_steps_nothing(monkeypatch):
    """With a long interval, a verdict is still recent when its evidence is no longer read."""
    monkeypatch.setitem(vars(CORE), "large_mesh_hosts", 5)
    world, symptoms = watched(6, timed=True), []
    world.setup = replace(world.setup, compute_ns=2400 * MS)
    world.run(25)
    world.power_off("h5")
    world.run(6)
    monkeypatch.setattr(Localizer, "_explain", lambda _, *arguments: symptoms.append(arguments) or ())
    world.run(15)
    assert (still_open(world), symptoms) == (["host_down h5"], [])
