"""One-way delays and losses, asked from anywhere."""

import pytest

from huygens import State
from huygens._units import SECOND, US
from huygens.core.queries import answers
from huygens.sim.latency import StampNoise
from huygens.sim.world import Setup, World
from support.worlds import CALM_NS, SYNCED, ask_path, assert_sound, delay, fetch, problems, settled, status


def lost_total(world, src, dst):
    return world.hosts[dst].agent.links.all[src, "default"].probes.receiver.stats.lost


def test_strangers_are_probed_on_demand_for_a_minute():
    world = settled(hosts=12, seconds=7)
    src, dst = next((a, b) for a in world.hosts for b in world.hosts if b not in [a, *status(world, a).peers])
    world.path(src, dst).extra_ns = 70 * US
    asker = next(name for name in reversed(world.hosts) if name not in (src, dst))
    there, back = delay(world, asker, src, dst), delay(world, asker, dst, src)
    assert there.min_ns - back.min_ns == pytest.approx(70 * US, abs=US)
    assert there.samples > 0
    assert there.loss == 0
    for name in world.hosts.keys() - {"h1", src, dst}:
        world.freeze(name, 1000)  # only to spare the simulator
    world.run(4)
    assert dst in status(world, src).peers
    assert world.hosts[dst].agent.links.all[src, "default"]._wanted_until_ns - world.raw_ns(
        dst
    ) == pytest.approx(56 * SECOND, abs=2 * SECOND)


def test_the_table_has_every_path_once_even_toward_a_dead_host():
    world = settled(hosts=4)
    world.kill("h4")
    world.run(12)
    table = answers.read_paths(fetch(world, "h3", "paths"))
    assert [(each.src, each.dst) for each in table] == [
        (a, b) for a in world.hosts for b in world.hosts if a != b
    ]
    for each in table:
        assert (each.loss, each.p50_ns is None) == ((1, True) if "h4" in (each.src, each.dst) else (0, False))
    assert delay(world, "h3", "h2", "h4").loss == delay(world, "h3", "h4", "h2").loss == 1


@pytest.mark.parametrize("asker", ["h2", "h3", "h4"])
def test_a_cut_in_one_direction_shows_in_that_direction(asker):
    world = settled(hosts=4)
    world.path("h3", "h4").loss = 1
    world.run(8)
    cut, clear = delay(world, asker, "h3", "h4", window=5), delay(world, asker, "h4", "h3", window=5)
    assert (cut.loss, cut.samples, cut.p50_ns) == (1, 0, None)
    assert clear.loss == 0
    assert clear.p50_ns < 10 * US


def test_an_outage_is_counted_once_and_leaves_the_window():
    world = settled(hosts=3)
    world.path("h2", "h3").loss = 1
    world.run(20)
    assert lost_total(world, "h2", "h3") == pytest.approx(20 * 150, rel=0.1)
    world.path("h2", "h3").loss = 0
    world.run(5)
    assert lost_total(world, "h2", "h3") == pytest.approx(20 * 150, rel=0.05)
    assert delay(world, "h3", "h2", "h3").loss == pytest.approx(0.5, abs=0.1)
    assert delay(world, "h3", "h2", "h3", window=2).loss == 0


def test_a_frozen_or_restarted_daemon_is_not_path_loss():
    world = settled(hosts=3)
    world.freeze("h3", 3)
    world.run(8)
    world.kill("h2")
    world.run(0.7)
    world.start("h2")
    world.run(5)
    assert [
        lost_total(world, *pair) for pair in (("h1", "h3"), ("h3", "h1"), ("h1", "h2"), ("h2", "h1"))
    ] == [0] * 4


def test_delays_are_unknown_while_an_end_is_unsynced_but_loss_is_not():
    world = World(Setup(hosts=3, references=("elsewhere",)))
    world.path("h2", "h3").loss, world.path("h2", "h3").probes_only = 0.2, True
    world.run(12)
    path = delay(world, "h1", "h2", "h3")
    assert (path.min_ns, path.bound_ns) == (None, None)
    assert path.loss == pytest.approx(0.2, abs=0.05)


def test_neighbours_can_be_asked_with_no_coordinator():
    world = settled(hosts=4, coordinators=1)
    world.kill("h1")
    world.run(4)
    assert delay(world, "h2", "h2", "h3").samples > 0
    assert delay(world, "h2", "h3", "h2").samples > 0


def test_what_cannot_be_answered_says_why():
    world = settled(hosts=4)
    assert ask_path(world, "h3", "h1", "h9").reason == "the mesh has no host named h9"
    assert "share no network named rail7" in ask_path(world, "h3", "h1", "h2", network="rail7").reason
    world.stop("h4")
    world.run(0.1)
    assert ask_path(world, "h3", "h1", "h4").reason == "huygensd is stopped on h4"


@pytest.mark.parametrize("missing", [0.01, 0.5, 1.0])
def test_missing_transmit_stamps(missing):
    world = World(Setup(hosts=3))
    world.hosts["h3"].noise.missing = missing
    record = world.run(18).during(12)
    feed = world.hosts["h3"].agent.records
    assert record.states == SYNCED
    assert feed.stamps_missing == pytest.approx(missing * 2 * 150 * 15, rel=0.5)
    assert record.rms_ns < (US if missing == 1 else CALM_NS)
    assert record.claimed_rms_ns > record.rms_ns / 2.5
    assert status(world, "h3").timestamping == ("user" if missing == 1 else "software")
    assert ("no transmit timestamps" in problems(world, "h3")) == (missing == 1)
    assert_sound(world.record)


def test_the_fallback_widens_the_bound_and_ends_when_stamps_return():
    world = settled(hosts=3)
    before = sum(segment.bound_ns for segment in world.hosts["h3"].page[-4:]) / 4
    world.hosts["h3"].noise.missing = 1
    world.run(12)
    assert sum(segment.bound_ns for segment in world.hosts["h3"].page[-4:]) / 4 > before + 500
    world.hosts["h3"].noise.missing = 0
    world.run(5)
    assert status(world, "h3").timestamping == "software"


def test_stamps_a_second_late_and_out_of_order_find_their_probes():
    world = settled(hosts=3, seconds=12, noise=StampNoise(late_ns=SECOND))
    assert world.run(8).rms_ns < CALM_NS
    path = delay(world, "h1", "h2", "h3")
    assert 2 * US < path.min_ns < path.max_ns < 50 * US


def test_a_dead_probe_thread_takes_the_host_out_of_sync():
    world = settled(hosts=3)
    world.hosts["h3"].daemon.thread_alive = False
    record = world.run(6).during(14)
    assert record.only("h3").states == {State.HOLDOVER}
    assert record.only("h1", "h2").states == SYNCED
    assert "probe thread has stopped" in problems(world, "h3")


def test_a_host_whose_probes_are_all_dropped_is_not_synced():
    world = settled(hosts=3)
    for other in ("h1", "h2"):
        world.path(other, "h3").loss, world.path(other, "h3").probes_only = 1, True
    assert world.run(12).during(19).only("h3").states == {State.HOLDOVER}
    assert "no probes connect this host" in problems(world, "h3")
