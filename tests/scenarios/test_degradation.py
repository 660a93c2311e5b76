"""Loss and delay are blamed on the right host or path, in the right direction, or on nobody."""

import pytest

from huygens._units import MS, US
from support.incidents import degrade, history, log, opened, still_open, story, watched
from support.worlds import SYNCED


@pytest.mark.parametrize("direction", ["tx", "rx", "both"])
@pytest.mark.parametrize(
    ("fault", "cause", "kind"),
    [({"extra_ns": MS}, "delay", "host_congested"), ({"loss": 0.05}, "loss", "host_degraded")],
)
@pytest.mark.thorough(keep=1)
def test_one_hosts_fault_has_its_direction(direction, fault, cause, kind):
    world = watched(5, timed=cause == "delay")
    degrade(world, "h5", direction, **fault)
    world.run(10)
    assert still_open(world) == [f"{kind} h5 {direction}"]
    (event,) = (each for each in log(world).open.values() if each.kind == kind)
    assert (event.causes, event.network) == ((cause,), "default")
    if cause == "loss":
        assert 0.02 < event.evidence["loss"] < 0.08
    else:
        assert abs(event.evidence["delay_ns"] - event.evidence["baseline_ns"] - MS) < 20 * US
        assert event.evidence["clock_error_ns"] < 200 * US
    world.run(25)
    degrade(world, "h5", direction, extra_ns=0, loss=0.0)
    world.run(25)
    assert [each for each in story(world) if "clock" not in each] == [
        f"{word} {kind} h5 {direction}" for word in ("opened", "recovered")
    ]


def test_three_hosts_are_enough():
    world = watched(3)
    degrade(world, "h2", "rx", loss=0.1)
    world.run(10)
    assert opened(world) == ["host_degraded h2 rx"]


@pytest.mark.parametrize("loss", [0.01, 0.02, 0.03, 0.05])
def test_a_little_loss_is_degraded_at_most(loss):
    world = watched(5)
    degrade(world, "h5", "both", loss=loss)
    world.run(60)
    assert all("_degraded" in each and "h5" in each for each in opened(world))


@pytest.mark.parametrize("fault", [{"extra_ns": 700 * US}, {"loss": 0.05}, {"loss": 0.025}])
def test_a_fault_everywhere_blames_nobody_and_hides_no_death(fault):
    world = watched(timed="extra_ns" in fault)
    for name in world.hosts:
        degrade(world, name, "tx", **fault)
    world.run(30)
    assert opened(world) == []
    world.power_off("h5")
    world.run(3)
    assert still_open(world) == ["host_down h5"]


def test_load_everywhere_does_not_hide_one_hosts_loss():
    world = watched(5, timed=True)
    for name in world.hosts:
        world.congest(name, 0.85)
    degrade(world, "h5", "tx", loss=0.1)
    world.run(20)
    assert opened(world) == ["host_degraded h5 tx"]


def test_half_of_the_hosts_behind_queues_do_not_incriminate_the_rest():
    world = watched(6, timed=True, has_flows=True)
    for name in ("h2", "h4", "h5"):
        world.congest(name, 0.9)
    world.run(15)
    assert sorted(opened(world)) == [f"host_congested {name} rx" for name in ("h2", "h4", "h5")]


@pytest.mark.parametrize(
    ("ends", "fault", "incident"),
    [
        ("h6 h4", {"loss": 1.0}, "path_down h6 h4 tx"),
        ("h4 h6, h6 h4", {"loss": 1.0}, "path_down h4 h6 both"),
        ("h1 h3, h3 h1", {"loss": 1.0}, "path_down h1 h3 both"),
        ("h1 h2, h2 h1", {"loss": 1.0}, "path_down h1 h2 both"),
        ("h6 h4", {"loss": 0.1}, "path_degraded h6 h4 tx"),
        ("h4 h6", {"extra_ns": MS}, "path_degraded h4 h6 tx"),
        ("h6 h4", {"mtu": 1400}, "path_degraded h6 h4 tx"),
    ],
)
@pytest.mark.thorough(keep=4)
def test_one_paths_fault_is_no_hosts(ends, fault, incident):
    world = watched(6, timed="extra_ns" in fault)
    paths = [world.path(*each.split()) for each in ends.split(",")]
    for path in paths:
        vars(path).update(fault)
    world.run(25)
    assert opened(world) == still_open(world) == [incident]
    for path in paths:
        vars(path).update(loss=0.0, extra_ns=0, mtu=1500)
    world.run(22)
    assert (opened(world), still_open(world)) == ([incident], [])


@pytest.mark.parametrize("direction", ["tx", "rx"])
def test_an_mtu_black_hole_is_found(direction):
    world = watched()
    degrade(world, "h5", direction, mtu=1400)
    world.run(20)
    assert opened(world) == [f"host_degraded h5 {direction}"]
    assert history(world)[-1].causes == ("mtu",)


@pytest.mark.parametrize("network", [0, 1])
def test_losing_one_of_two_networks_is_degraded_and_sync_carries_on(network):
    """The first also carries the host's reports."""
    world = watched(5, timed=True, networks=("rail0", "rail1"))
    degrade(world, "h5", "both", network, loss=1.0)
    assert world.run(15).states == SYNCED
    assert still_open(world) == ["host_degraded h5 both"]
    assert [each.network for each in history(world) if each.phase == "opened"] == [f"rail{network}"]
    degrade(world, "h5", "both", 1 - network, loss=1.0)
    world.run(4)
    assert still_open(world) == ["host_down h5"]


@pytest.mark.parametrize("how", ["stop", "kill"])
@pytest.mark.parametrize("fault", [{"extra_ns": MS}, {"loss": 0.05}])
@pytest.mark.thorough(keep=1)
def test_no_restart_during_a_fault_shows_health(how, fault):
    world = watched(5, timed="extra_ns" in fault)
    degrade(world, "h5", "rx", **fault)
    world.run(12)
    for name, seconds in (("h5", 15), ("h1", 2), ("h2", 2), ("h3", 2), ("h4", 2)):
        getattr(world, how)(name)
        world.run(seconds)
        world.start(name)
        world.run(5)
    world.run(20)
    kind = "host_congested" if "extra_ns" in fault else "host_degraded"
    assert [each for each in story(world) if "host_" in each] == [f"opened {kind} h5 rx"]


def test_a_clock_that_cannot_be_trusted_is_an_incident_of_its_own():
    world = watched(5, timed=True, max_bound_ns=MS)
    degrade(world, "h5", "both", extra_ns=5 * MS)
    world.run(20)
    assert [each.host for each in log(world).open.values() if each.kind == "clock_unsynced"] == ["h5"]


def test_a_host_that_hears_the_leader_but_cannot_reach_it_keeps_to_its_relay():
    world = watched(6)
    world.path("h5", "h1").loss = 1.0
    world.run(8)
    entry = world.hosts["h1"].node.coordinator.membership.entries["h5"]
    for _ in range(32):
        world.run(0.25)
        assert entry.is_fresh(world.raw_ns("h1"))
