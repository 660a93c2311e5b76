"""Ports so full that no probe finds them empty. Their delay must not pass for an offset, then or later."""

import itertools

import numpy as np
import pytest

from huygens._units import MS, US
from support.worlds import CALM_NS, SYNCED, assert_sound, settled

VICTIMS = "h1", "h2"


def hold_queues(world, queues_ns, seconds):
    for src, (dst, queue_ns) in itertools.product(world.hosts, zip(VICTIMS, queues_ns, strict=True)):
        world.path(src, dst).extra_ns = round(queue_ns)
    world.run(seconds)


@pytest.mark.parametrize(
    ("depth_ns", "worst_ns"),
    [(50 * MS, 2 * US), (MS, 2 * US), (20 * US, 40 * US)],
    ids=["50ms", "1ms", "20us"],
)
def test_clocks_coast_through_a_queue_that_wanders_and_recover_when_it_drains(depth_ns, worst_ns):
    world, rng = settled(hosts=4, seconds=15), np.random.default_rng(1)
    queues_ns = np.full(len(VICTIMS), depth_ns)
    for _ in range(150):
        queues_ns = np.abs(queues_ns + rng.normal(0, depth_ns / 8, len(VICTIMS)))
        hold_queues(world, queues_ns, 0.2)
    hold_queues(world, (0, 0), 15)
    assert world.record.during(15).worst_ns < worst_ns
    assert world.record.during(55).states == SYNCED
    assert world.record.during(55).rms_ns < CALM_NS
    assert_sound(world.record)


def test_a_detour_that_fades_leaves_nothing_charged_to_the_path():
    world = settled(hosts=4, seconds=15)
    hold_queues(world, (100 * US, 60 * US), 8)
    for share in np.linspace(1, 0, 20):
        hold_queues(world, (share * 100 * US, share * 60 * US), 1)
    assert world.record.during(15).worst_ns < 2 * US
    assert world.run(15).during(53).rms_ns < CALM_NS
    assert_sound(world.record)
