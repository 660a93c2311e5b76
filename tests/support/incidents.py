"""Reads what a simulated host tells its programs, and gives admin commands from it."""

import itertools

from huygens._units import SECOND
from huygens.core.protocol.messages import Command
from huygens.sim.world import Setup
from support.fast_world import FastWorld
from support.worlds import settled

_NUMBERS = itertools.count(1)


def watched(hosts=7, *, timed=False, **setup):
    """A calm mesh. Only a `timed` one has real probes and mesh time, and is ten times slower."""
    if timed:
        world = settled(hosts=hosts, alarms=True, **setup)
    else:
        (world := FastWorld(Setup(hosts=hosts, **setup))).run(10)
    assert all(is_current(world, name) and not history(world, name) for name in world.hosts)
    return world


def log(world, name="h3"):
    return world.hosts[name].agent.replica.events


def is_current(world, name):
    return world.hosts[name].agent.reporter.is_current(world.raw_ns(name))


def history(world, name="h3"):
    return list(log(world, name).saved().events)


def _gist(event):
    return " ".join(filter(None, (event.kind, event.host, event.peer, event.direction)))


def opened(world, name="h3"):
    """Every incident so far, such as "host_degraded h5 rx", but those of sync."""
    return [
        _gist(each)
        for each in history(world, name)
        if each.phase == "opened" and each.kind != "clock_unsynced"
    ]


def still_open(world, name="h3"):
    return sorted(_gist(each) for each in log(world, name).open.values() if each.kind != "clock_unsynced")


def story(world, name="h3"):
    return [
        f"{each.resolution or each.phase} {_gist(each)}"
        for each in history(world, name)
        if each.phase != "updated"
    ]


def command(world, asker, verb, host, source="test", reason="", ttl_s=None):
    return world.ask(asker, Command(next(_NUMBERS), verb, host, source, reason, ttl_s and ttl_s * SECOND), 4)


def degrade(world, host, direction, network=0, **faults):
    """Sets faults on every path from a host ("tx"), to it ("rx"), or both."""
    for other in world.hosts.keys() - {host}:
        for ends in [(host, other)] * (direction != "rx") + [(other, host)] * (direction != "tx"):
            for name, value in faults.items():
                setattr(world.path(*ends, network), name, value)
