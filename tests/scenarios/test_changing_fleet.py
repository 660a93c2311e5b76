"""Shutdowns, power cuts, new addresses and reused ones give the right verdict, and no other."""

import dataclasses

import pytest
from msgspec.structs import replace

from support.busy_fleet import score
from support.incidents import history, opened, still_open, story, watched


def everyone(world):
    return [name for name, host in world.hosts.items() if host.daemon]


@pytest.mark.parametrize("victim", ["h1", "h5"])
@pytest.mark.parametrize(("seconds", "kind"), [(0.001, "host_left"), (115, "host_left"), (125, "host_down")])
@pytest.mark.thorough(keep=1)
def test_a_kernel_that_stops_soon_after_a_goodbye_has_left(victim, seconds, kind):
    world = watched(5)
    world.stop(victim)
    world.run(seconds)
    world.power_off(victim)
    world.run(3)
    assert still_open(world) == [f"{kind} {victim}"]
    world.start(victim)
    world.run(20)
    assert [each for each in opened(world) if "agent" not in each] == [
        f"{kind} {victim}",
        f"host_restarted {victim}",
    ]
    assert len({each.boot_id for each in history(world)}) == 2
    assert still_open(world) == []


def test_a_goodbye_that_only_the_neighbours_heard_counts():
    world = watched()
    world.path("h5", "h1").loss = world.path("h5", "h2").loss = 1
    world.stop("h5")
    world.power_off("h5")
    world.run(3)
    assert opened(world) in (["host_left h5"], ["agent_stopped h5", "host_left h5"])


@pytest.mark.parametrize("is_off", [False, True])
def test_a_goodbye_outlasts_a_restart_of_everyone_who_heard_it(is_off):
    world = watched(5)
    world.stop("h5")
    world.run(2)
    if is_off:
        world.power_off("h5")
    for name in everyone(world):
        world.run(2)
        world.stop(name)
        world.start(name)
    world.run(10)
    world.power_off("h5")
    world.run(130 if is_off else 5)
    assert still_open(world) == ["host_left h5"]
    assert "host_down h5" not in opened(world)


def test_a_host_that_leaves_twice_in_a_row_stays_left_as_its_observers_restart():
    world = watched(5)
    for seconds in (3, 130):
        world.stop("h5")
        world.power_off("h5")
        world.run(seconds)
        if seconds == 3:
            world.start("h5")
            world.run(4)
    for name in ("h2", "h3", "h4"):
        world.stop(name)
        world.start(name)
        world.run(5)
    assert still_open(world) == ["host_left h5"]


def test_a_coordinator_with_no_state_learns_of_a_stopped_host():
    world = watched(5)
    world.power_off("h1")
    world.stop("h5")
    world.run(5)
    world.start("h1")
    for name in ("h2", "h3", "h4"):
        world.run(6)
        world.stop(name)
        world.start(name)
    world.run(6)
    world.power_off("h5")
    world.run(3)
    assert still_open(world) == ["host_left h5"]


def test_a_host_that_comes_back_and_dies_at_once_is_down():
    world = watched(5)
    world.stop("h5")
    world.power_off("h5")
    world.run(3)
    world.start("h5")
    world.run(4)
    world.power_off("h5")
    world.run(3)
    assert still_open(world) == ["host_down h5", "host_restarted h5"]


def test_its_neighbours_reboots_do_not_make_a_host_flap():
    world = watched(5)
    for name in ("h1", "h2", "h3", "h4"):
        world.power_off(name)
        world.run(2)
        world.start(name)
        world.run(4)
    for _ in range(2):
        world.split(["h5"])
        world.run(0.3)
        world.split(["h5"], 0)
        world.run(5)
    assert "host_degraded" not in " ".join(opened(world, "h5"))


def test_half_of_a_fleet_that_is_shut_down_at_once_is_no_partition():
    world, leaving = watched(9), ["h5", "h6", "h7", "h8", "h9"]
    for name in leaving:
        world.stop(name)
        world.power_off(name)
    world.run(5)
    assert still_open(world) == [f"host_left {name}" for name in leaving]
    world.power_off("h4")
    world.run(3)
    assert "host_down h4" in still_open(world)
    assert "partition" not in opened(world)


@pytest.mark.parametrize("kind", ["host_down", "host_left"])
def test_a_kernel_that_answers_at_its_address_does_not_end_a_verdict(kind):
    world = watched(5)
    if kind == "host_left":
        world.stop("h5")
    world.power_off("h5")
    world.run(3)
    world.hosts["h5"].is_on = True
    world.run(30)
    assert still_open(world) == [f"{kind} h5"]


@pytest.mark.parametrize(("machine", "resolution"), [("machine-5", "recovered"), ("another", "superseded")])
def test_only_the_same_machine_recovers(machine, resolution):
    world = watched(5)
    world.power_off("h5")
    world.run(3)
    world.hosts["h5"].machine = machine
    world.readdress("h5", ["10.0.9.9"])
    world.start("h5")
    world.run(20)
    assert f"{resolution} host_down h5" in story(world)
    assert opened(world)[2:] == ["host_restarted h5"]


def test_a_new_name_removes_the_old_one():
    world = watched(5)
    world.stop("h5")
    world.hosts["h5"].settings = dataclasses.replace(world.hosts["h5"].settings, name="renamed")
    world.start("h5")
    world.run(10)
    assert story(world) == ["opened agent_stopped h5", "removed agent_stopped h5"]


def test_a_host_is_down_and_has_not_left_while_some_host_would_not_understand_that(monkeypatch):
    world = watched(5)
    client = world.hosts["h4"].agent.client
    monkeypatch.setattr(
        client,
        "report",
        lambda now_ns, report, relays, send=client.report: send(
            now_ns, replace(report, knows_left=False), relays
        ),
    )
    world.run(2)
    world.stop("h5")
    world.power_off("h5")
    world.run(3)
    assert still_open(world) == ["host_down h5"]


def test_the_last_host_to_run_does_not_blame_itself():
    world = watched(5)
    for name in ("h5", "h4", "h3", "h2"):
        world.stop(name)
        world.power_off(name)
    world.run(3)
    world.stop("h1")
    world.start("h1")
    world.run(20)
    assert "host_degraded" not in " ".join(opened(world, "h1"))


def cut_power(world, returning):
    for name in everyone(world):
        world.save(name)
        world.power_off(name)
    world.run(5)
    for name in returning:
        world.start(name)
        world.run(0.3)


@pytest.mark.parametrize("reused", [None, 0, 1], ids="its address on network {} is reused".format)
@pytest.mark.parametrize("lost", ["h1", "h7"])
def test_a_host_that_never_returns_from_a_power_cut_is_down(lost, reused):
    world = watched(subnets=1)
    cut_power(world, [])
    if reused is not None:
        ips = world.hosts[lost].ips[reused]
        world.readdress(lost, [f"10.{reused}.9.9"], reused)
        world.readdress("h6", ips, reused)
    cut_power(world, [name for name in world.hosts if name != lost])
    world.run(25)
    assert still_open(world) == [f"host_down {lost}"]


@pytest.mark.thorough
def test_a_host_whose_neighbours_have_all_gone_is_given_others():
    world = watched(40)
    neighbours = [each.name for each in world.hosts["h20"].agent.links.plan.neighbours]
    lost = sorted({"h20", *neighbours})
    cut_power(world, [name for name in world.hosts if name not in lost])
    world.run(30)
    assert still_open(world, everyone(world)[2]) == [f"host_down {name}" for name in lost]


@pytest.mark.parametrize(("firewall", "kind"), [(None, "host_down"), ("drop", "host_suspect")])
def test_a_host_that_dies_while_its_neighbours_restart_is_down_if_its_port_was_open(firewall, kind):
    world = watched(5)
    world.hosts["h5"].tcp_firewall = firewall
    world.run(5)
    others = ["h1", "h2", "h3", "h4"]
    for name in others:
        world.stop(name)
    (world.kill if firewall else world.power_off)("h5")
    for name in others:
        world.start(name)
    world.run(20)
    assert still_open(world) == [f"{kind} h5"]


@pytest.mark.parametrize("movers", [["h1"], ["h5"], ["h3", "h4", "h5"]])
@pytest.mark.parametrize("overlap_s", [0, 15])
def test_new_addresses_are_no_verdict(movers, overlap_s):
    world = watched(5, subnets=1)
    for turn, network in enumerate((0, 0, 1)):
        new = {name: [f"10.{network}.{9 + turn}.{name[1]}"] for name in movers}
        for name in movers:
            world.readdress(name, world.hosts[name].ips[network] + new[name], network)
        world.run(overlap_s)
        for name in movers:
            world.readdress(name, new[name], network)
            world.run(0 if overlap_s else 4)
    world.run(10)
    assert opened(world) == []


def test_a_coordinator_that_remembers_an_old_address_does_not_make_a_host_down():
    world = watched(5)
    world.stop("h1")
    world.readdress("h5", ["10.0.9.5"])
    world.run(10)
    world.kill("h5")
    world.start("h1")
    world.run(15)
    assert still_open(world) == ["agent_lost h5"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.thorough(keep=1)
def test_a_busy_fleet_gets_no_false_verdict_and_every_death_is_found(seed):
    """`make bench-detection` runs many more."""
    result = score(seed, host_s=1800)
    assert (result.false, result.missed) == ([], [])
    assert result.deaths
