"""Which silences are a dead host, and which are not."""

import itertools

import pytest

from huygens._units import MINUTE, MS, SECOND
from huygens.sim import clocks
from huygens.sim.world import Setup, World
from support.incidents import degrade, is_current, log, opened, still_open, story, watched
from support.worlds import problems


@pytest.mark.parametrize(("hosts", "timed"), [(4, True), (7, False), (14, False)])
def test_a_silent_host_is_suspect_then_down_and_recovers_slowly(hosts, timed):
    world = watched(hosts, timed=timed)
    cut_ns = world.hosts["h1"].agent.time_ns(world.raw_ns("h1"))
    world.split(["h4"])
    world.run(3)
    assert story(world) == ["opened host_suspect h4", "opened host_down h4", "superseded host_suspect h4"]
    (down,) = log(world).open.values()
    assert abs(down.since_ns - cut_ns) < 200 * MS
    assert down.boot_id == "boot-4"
    assert len(down.evidence["observers"]) >= 3
    assert {name for name in world.hosts if down.incident in log(world, name).open} == world.hosts.keys() - {
        "h4"
    }
    assert still_open(world, "h4") == ["partition"]
    world.split(["h4"], 0)
    world.run(8)
    assert still_open(world) == ["host_down h4"]
    world.run(8)
    assert story(world)[3:] == ["recovered host_down h4"]
    assert still_open(world, "h4") == []


def test_a_watcher_hears_within_the_second_even_of_the_leader():
    for victim in ("h5", "h1"):
        world = watched()
        world.hosts["h3"].agent.reporter.watch(world.raw_ns("h3"))
        world.run(0.37)
        world.power_off(victim)
        world.run(1)
        assert still_open(world) == [f"host_down {victim}"]


def test_two_hosts_lost_together_are_both_down():
    world = watched(9)
    world.split(["h5"]), world.split(["h1"])
    world.run(4)
    assert still_open(world) == ["host_down h1", "host_down h5"]


@pytest.mark.parametrize("victim", ["h1", "h5"])
@pytest.mark.parametrize(
    ("how", "kind"), [("stop", "agent_stopped"), ("kill", "agent_lost"), ("freeze", "agent_lost")]
)
def test_a_daemon_is_not_its_host(victim, how, kind):
    world = watched()
    getattr(world, how)(victim, *[12] * (how == "freeze"))
    world.run(12)
    assert story(world) == [f"opened {kind} {victim}"]
    if how != "freeze":
        world.start(victim)
    world.run(12)
    assert story(world)[1:] == [f"recovered {kind} {victim}"]


@pytest.mark.parametrize("firewall", ["drop", "reject"])
@pytest.mark.parametrize("how", ["kill", "stop"])
def test_a_firewall_cannot_cause_a_verdict(firewall, how):
    world = watched()
    world.hosts["h5"].tcp_firewall = firewall
    world.run(6)
    assert "TCP connections from h1, h2" in problems(world, "h5")
    getattr(world, how)("h5")
    world.run(15)
    assert "host_down h5" not in opened(world)
    assert len(still_open(world)) == 1
    assert "TCP connections to h5 fail" in problems(world, "h3")


def _cut_off(world, host, observers, loss=1.0):
    for each in observers:
        world.path(host, each).loss = world.path(each, host).loss = loss


@pytest.mark.parametrize("heals", [False, True])
def test_observers_that_missed_a_firewall_closing_cause_no_verdict(heals):
    world = watched()
    _cut_off(world, "h5", ["h4", "h6"])
    world.run(2)
    world.hosts["h5"].tcp_firewall = "drop"
    world.run(3)
    if heals:
        _cut_off(world, "h5", ["h4", "h6"], 0.0)
    world.run(0.15)
    world.kill("h5")
    world.run(6)
    assert "host_suspect h5" in still_open(world)
    assert "host_down h5" not in opened(world)


def test_a_host_that_loses_its_paths_and_then_dies_is_down():
    world = watched()
    _cut_off(world, "h5", ["h2", "h3", "h4", "h6"])
    world.run(5)
    assert "host_down h5" not in opened(world)
    world.power_off("h5")
    world.run(3)
    assert "host_down h5" in still_open(world)


@pytest.mark.parametrize("starved", ["h1", "h2", "h5"])
def test_a_starved_observer_reports_nobody_and_is_not_down(starved):
    world = watched()
    for _ in range(4):
        world.freeze(starved, 2)
        world.run(5.3)
    assert set(opened(world)) <= {f"agent_lost {starved}"}


@pytest.mark.parametrize(("overflows", "incidents"), [(True, []), (False, ["host_degraded h5 rx"])])
def test_an_observer_whose_socket_overflows_abstains(overflows, incidents):
    world = watched()
    prober, dropped = world.hosts["h5"].daemon.prober, itertools.count(0, overflows)
    prober.drain = lambda *when, drain=prober.drain: drain(*when)._replace(dropped=next(dropped))
    degrade(world, "h5", "rx", loss=0.2)
    world.run(20)
    assert opened(world) == incidents


def test_a_dead_probe_thread_is_a_lost_agent():
    world = watched(5, timed=True)
    world.hosts["h5"].daemon.thread_alive = False
    world.run(12)
    assert opened(world) == ["agent_lost h5"]


@pytest.mark.parametrize("fault", ["system_faults", "oscillator_faults"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("host", ["h1", "h5"])
@pytest.mark.thorough(keep=2)
def test_a_clock_fifteen_minutes_off_is_no_liveness_event(fault, sign, host):
    world = watched(6, timed=True, references=("h2",))
    getattr(world.hosts[host].clocks, fault).append(clocks.step(world.now_s + 0.3, sign * 15 * MINUTE))
    world.run(12)
    assert opened(world) == []
    world.power_off("h6")
    world.run(3)
    assert still_open(world) == ["host_down h6"]


def test_liveness_does_not_need_sync():
    world = World(Setup(hosts=5, references=("nobody",), alarms=True))
    world.run(10)
    assert world.hosts["h3"].read(world.now_ns) is None
    world.power_off("h5")
    world.run(3)
    (down,) = log(world).open.values()
    assert down.kind == "host_down"
    assert abs(down.since_ns - world.setup.date_ns - 10 * SECOND) < SECOND


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_rolling_restart_migrates_nothing(how):
    world = watched()
    world.network.loss = 0.01
    for name in world.hosts:
        getattr(world, how)(name)
        world.run(1.3)
        world.start(name)
        world.run(2.1)
    world.run(8)
    for name in world.hosts:
        assert {each.split()[0] for each in opened(world, name)} <= {"agent_stopped", "agent_lost"}
        assert (still_open(world, name), is_current(world, name)) == ([], True)


@pytest.mark.parametrize(
    ("down_s", "up_s", "kind"), [(1.5, 4, "host_down h5"), (0.3, 1.7, "host_degraded h5 both")]
)
def test_a_flapping_link_is_one_incident_held_until_it_is_steady(down_s, up_s, kind):
    world = watched()
    for _ in range(7):
        world.split(["h5"])
        world.run(down_s)
        world.split(["h5"], 0)
        world.run(up_s)
    assert still_open(world) == [kind]
    world.run(25)
    assert opened(world) == ["host_suspect h5", kind]
    assert still_open(world) == []


def test_a_slow_flap_is_held_longer_the_second_time():
    world = watched()
    for _ in range(4):
        world.split(["h5"])
        world.run(2)
        world.split(["h5"], 0)
        world.run(16)
    assert opened(world).count("host_down h5") == 2


def test_two_hosts_cannot_tell_a_host_from_a_path():
    world = watched(2)
    world.power_off("h2")
    world.run(10)
    assert opened(world, "h1") == ["path_down h2 h1 tx"]


def test_a_host_that_somebody_still_hears_is_not_down():
    world = watched(9)
    for other in ("h1", "h2", "h3", "h4", "h6"):
        world.path("h5", other).loss = world.path(other, "h5").loss = 1
    world.run(15)
    assert "host_down h5" not in opened(world)
    assert still_open(world)
    assert all("h5" in each for each in opened(world))


@pytest.mark.parametrize(
    ("hosts", "side"),
    [(8, "h5 h6 h7 h8"), (9, "h1 h5 h6"), (9, "h1 h2 h5"), (24, "h1 h4 h5 h6 h7 h8 h9 h10 h11")],
)
@pytest.mark.thorough(keep=2)
def test_a_split_is_a_partition_on_both_sides_and_no_verdict(hosts, side):
    world = watched(hosts)
    world.split(side.split())
    world.run(10)
    for name in world.hosts:
        assert "host_down" not in " ".join(opened(world, name))
        assert still_open(world, name) == ["partition"] or not is_current(world, name), name
    assert still_open(world, "h5") == still_open(world, "h3") == ["partition"]
    world.split(side.split(), 0)
    world.run(25)
    for name in world.hosts:
        assert "host_down" not in " ".join(opened(world, name))
        assert (still_open(world, name), is_current(world, name)) == ([], True)


def test_a_coordinator_that_is_cut_off_reports_nobody():
    world = watched()
    world.split(["h1"])
    world.run(10)
    assert set(opened(world, "h1")) == {"partition"}
    assert opened(world) == ["host_suspect h1", "host_down h1"]


@pytest.mark.parametrize("loss", [0.8, 0.95, 1.0])
@pytest.mark.parametrize("lossy", ["h1", "h5"])
def test_a_host_that_loses_most_inbound_packets_is_the_only_one_blamed(loss, lossy):
    world = watched()
    degrade(world, lossy, "rx", loss=loss)
    world.run(20)
    assert opened(world) == [f"host_degraded {lossy} rx"]


@pytest.mark.thorough
def test_two_bad_observers_among_a_hundred_get_nobody_else_a_verdict():
    world = watched(100)
    shared = [
        each.name
        for each in world.hosts["h50"].agent.links.plan.neighbours
        if each.name not in ("h1", "h2", "h3")
    ]
    degrade(world, shared[0], "rx", loss=1.0), degrade(world, shared[1], "rx", loss=0.9)
    world.run(12)
    assert sorted(opened(world)) == sorted(f"host_degraded {name} rx" for name in shared[:2])
