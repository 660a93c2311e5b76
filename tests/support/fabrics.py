"""Simulated meshes on Clos fabrics, and their incidents in the switches' own names."""

from huygens.sim.network import Fabric, LinkFault
from huygens.sim.world import Setup, World
from support.incidents import history, log

FAST = {"host_gbit_per_s": 25, "spine_gbit_per_s": 100}


def traced(hosts=6, racks=3, spines=2, *, seed=1, labels=False, seconds=18, faults=None, **fabric):
    """`faults` are there from the start."""
    setup = Setup(seed, hosts, fabric=Fabric(racks, spines, **FAST, **fabric), has_labels=labels, alarms=True)
    world = World(setup)
    for hop, fault in (faults or {}).items():
        world.network.link_faults[hop] = LinkFault(**fault)
    world.run(seconds)
    return world


def spoil(world, *hops, **fault):
    world.network.link_faults |= {hop: LinkFault(**fault) for hop in hops}


def gist(world, event):
    names = world.network.clos.switch_at
    places = [names[each] for each in event.hop or filter(None, [event.switch])]
    return " ".join(filter(None, (event.kind, event.host, event.peer, *places, event.group, event.direction)))


def causes(world, name="h3"):
    """Every incident so far that opened without a parent."""
    return [gist(world, each) for each in history(world, name) if each.phase == "opened" and not each.parent]


def run_until(world, is_done, seconds):
    """Returns how long it took."""
    start_s = world.now_s
    while not is_done():
        assert world.now_s - start_s < seconds, [(each.phase, gist(world, each)) for each in history(world)]
        world.run(0.25)
    return world.now_s - start_s


def repair(world, seconds=25, name="h3"):
    world.network.link_faults.clear()
    run_until(world, lambda: not log(world, name).open, seconds)
