"""Incidents and drains outlast coordinators and restarts, and reach every host in order."""

import dataclasses

import numpy as np
import pytest

from huygens import CursorExpired
from huygens._units import SECOND, US
from huygens.core.incidents.tuning import INCIDENTS
from support.incidents import command, history, is_current, log, opened, still_open, story, watched
from support.worlds import members


def ids(world, name):
    return set(log(world, name).open)


@pytest.mark.parametrize("how", ["stop", "kill", "power_off"])
def test_incidents_keep_their_ids_through_a_change_of_coordinator(how):
    world = watched()
    world.power_off("h5")
    assert command(world, "h4", "drain", "h6").outcome == "ok"
    world.run(7)
    before, cursor = ids(world, "h3"), log(world).cursor
    assert len(before) == 2
    getattr(world, how)("h1")
    world.run(15)
    assert world.hosts["h3"].agent.replica.log.leader == "h2"
    world.hosts["h1"].saved_state = None  # it comes back with a new disk
    world.start("h1")
    world.run(25)
    assert world.hosts["h3"].agent.replica.log.leader == "h1"
    assert ids(world, "h3") == ids(world, "h1") == before
    assert {each.host for each in log(world).after(cursor)} == {"h1"}


def test_a_returning_leader_undoes_nothing_that_its_standby_wrote_last():
    """Synced coordinators take their steps at the same instant, which a FastWorld's do not."""
    world = watched(4, timed=True)
    world.path("h2", "h1").extra_ns = world.path("h1", "h2").extra_ns = 100 * US  # so news is on its way
    for away_s in (2.0, 2.3, 2.6, 2.9):
        world.stop("h1")
        world.run(away_s)
        world.start("h1")
        world.run(8)
        assert world.hosts["h3"].agent.replica.log.leader == "h1"
    for name in ("h2", "h3"):
        assert story(world, name) == ["opened agent_stopped h1", "recovered agent_stopped h1"] * 4


def test_a_sole_coordinator_that_lost_its_disk_takes_the_incident_log_from_the_hosts():
    world = watched(5, coordinators=1)
    command(world, "h4", "drain", "h5")
    world.run(2)
    world.kill("h1")
    world.hosts["h1"].saved_state = None
    world.run(4)
    assert not is_current(world, "h3")
    world.start("h1")
    world.run(10)
    assert is_current(world, "h3")
    assert story(world, "h1") == story(world) == ["opened host_draining h5"]


def test_a_drain_survives_the_restart_of_every_daemon_and_clears_by_source():
    world = watched(5)
    command(world, "h4", "drain", "h5", "dcgm", "ECC errors")
    command(world, "h2", "drain", "h5", "operator")
    command(world, "h2", "drain", "h5", "operator")
    world.run(2)
    assert [(each.phase, each.source) for each in history(world)] == [
        ("opened", "dcgm"),
        ("opened", "operator"),
    ]
    before, cursor = ids(world, "h3"), log(world).cursor
    for name in world.hosts:
        world.power_off(name)
    world.run(30)
    for name in world.hosts:
        world.start(name)
    world.run(25)
    assert ids(world, "h3") == before
    assert not before & {each.incident for each in log(world).after(cursor)}
    command(world, "h5", "undrain", "h5", "operator")
    world.run(2)
    assert [each.evidence["reason"] for each in log(world).open.values()] == ["ECC errors"]


def test_a_host_that_was_away_learns_when_an_incident_resolved():
    world = watched(5, timed=True)
    command(world, "h4", "drain", "h5", ttl_s=3)
    world.stop("h3")
    world.run(8)
    world.start("h3")
    world.run(4)
    opening, resolution = (each for each in history(world) if each.kind == "host_draining")
    assert 3 * SECOND <= resolution.time_ns - opening.time_ns <= 4.1 * SECOND


def test_a_drain_ends_with_its_ttl_under_another_leader():
    world = watched(5)
    command(world, "h4", "drain", "h5", ttl_s=10)
    world.stop("h1")
    world.run(8)
    assert "host_draining h5" in still_open(world)
    world.run(4)
    assert "host_draining h5" not in still_open(world)


def test_orders_that_cannot_be_carried_out():
    world = watched(5)
    assert command(world, "h3", "drain", "nobody").outcome == "unknown"
    assert command(world, "h3", "forget", "h5") is None  # pending for as long as it runs
    assert {command(world, "h3", "drain", "h5", f"s{number}").outcome for number in range(16)} == {"ok"}
    assert "16 sources" in command(world, "h3", "drain", "h5", "another").reason
    world.split(["h3"])
    assert command(world, "h3", "drain", "h4") is None


def test_a_host_is_forgotten_even_by_a_coordinator_that_was_away_and_may_return():
    world = watched()
    world.power_off("h5")
    command(world, "h3", "drain", "h5")
    world.stop("h2")
    world.run(3)
    assert command(world, "h3", "forget", "h5").outcome == "ok"
    world.start("h2")
    world.run(10)
    assert still_open(world) == []
    assert {"removed host_down h5", "removed host_draining h5"} <= set(story(world))
    world.stop("h1")
    world.run(15)
    assert "h5" not in members(world, "h3")
    assert still_open(world) == ["agent_stopped h1"]
    world.start("h5")
    world.run(8)
    assert "h5" in members(world, "h3")


def test_silence_ends_in_removal_but_a_drain_waits_for_its_host():
    world = watched(5)
    for name in ("h1", "h2"):
        coordinator = world.hosts[name].node.coordinator
        coordinator._settings = dataclasses.replace(coordinator._settings, forget_after_ns=8 * SECOND)
    command(world, "h3", "drain", "h5")
    world.power_off("h5")
    world.run(20)
    assert story(world)[-1] == "removed host_down h5"
    assert still_open(world) == ["host_draining h5"]


def test_a_host_that_was_away_is_told_what_opened_and_resolved_meanwhile():
    world = watched(5)
    cursor = log(world).cursor
    world.stop("h3")
    command(world, "h4", "drain", "h5"), command(world, "h4", "undrain", "h5")
    world.start("h3")
    world.run(6)
    assert [each.phase for each in log(world).after(cursor) if each.host == "h5"] == ["opened", "resolved"]


def test_a_host_that_missed_too_much_expires_its_cursors(monkeypatch):
    monkeypatch.setitem(vars(INCIDENTS), "kept_resolved", 3)
    world = watched(5)
    cursor = log(world).cursor
    world.stop("h3")
    for number in range(6):
        (
            command(world, "h4", "drain", "h5", f"s{number}"),
            command(world, "h4", "undrain", "h5", f"s{number - 1}"),
        )
    world.start("h3")
    world.run(8)
    with pytest.raises(CursorExpired):
        log(world).after(cursor)
    assert [each.source for each in log(world).open.values()] == ["s5"]


def test_an_incident_log_of_many_pages_reaches_a_new_host():
    world = watched(5)
    world.stop("h3")
    world.hosts["h3"].saved_state = None
    for number in range(40):
        command(world, "h4", "drain", f"h{number % 5 + 1}", f"s{number}", "long " * 50)
    world.start("h3")
    world.run(15)
    assert ids(world, "h3") == ids(world, "h1")
    assert len(ids(world, "h3")) == 40


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thorough(keep=2)
def test_after_any_faults_all_hosts_agree_and_every_log_is_well_formed(seed):
    world, rng = watched(6, seed=seed, coordinators=3), np.random.default_rng(seed)
    drained = set()
    for step in range(10):
        names = rng.choice(list(world.hosts), rng.integers(1, 4), replace=False).tolist()
        fault = rng.choice(["split", "kill", "stop", "freeze"])
        if fault == "split":
            world.split(names)
        for name in names if fault != "split" else ():
            getattr(world, fault)(name, *[2.5] * int(fault == "freeze"))
        world.run(rng.uniform(0.2, 6))
        world.split(names, 0)
        for name in names if fault in ("kill", "stop") else ():
            world.start(name)
        world.run(rng.uniform(0.2, 4))
        if command(world, "h6", "drain", "h4", f"s{step}"):
            drained.add(f"s{step}")
    world.run(75)
    for name in world.hosts:
        assert is_current(world, name)
        assert ids(world, name) == ids(world, "h1")
        assert {each.kind for each in log(world, name).open.values()} == {"host_draining"}
        assert {each.source for each in log(world, name).open.values()} >= drained
        phases = {}
        for event in history(world, name):
            assert (event.phase == "opened") == (phases.get(event.incident) in (None, "resolved")), story(
                world, name
            )
            phases[event.incident] = event.phase
    assert opened(world)
