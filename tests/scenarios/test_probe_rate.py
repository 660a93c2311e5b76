"""A link sends as many probes as it can use."""

from support.incidents import degrade
from support.worlds import assert_sound, delay, settled


def probes_a_second(world, src, dst):
    return delay(world, dst, src, dst, window=4).samples / 4


def test_a_calm_link_sends_half_and_loss_brings_back_the_full_rate():
    world = settled(8, hosts=4)
    assert probes_a_second(world, "h2", "h3") > 130
    world.run(20)
    assert 65 < probes_a_second(world, "h2", "h3") < 85
    degrade(world, "h3", "rx", loss=0.02)
    world.run(8)
    assert min(probes_a_second(world, "h2", "h3"), probes_a_second(world, "h3", "h2")) > 130
    assert probes_a_second(world, "h2", "h4") < 85
    assert_sound(world.record)
