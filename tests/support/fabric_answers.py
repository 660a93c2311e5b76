"""A client with fixed answers about a fabric, for the tests of the commands that show it."""

from dataclasses import dataclass, field, replace

from click.testing import CliRunner

from huygens import Event, FabricLink, Kind, Phase
from huygens._event_log import EventLog
from huygens._units import SECOND
from huygens.sim.clos import Clos

NOW_NS = 1_800_000_000 * SECOND


def link(hop, switches=None, tiers=(1, 2), racks=(None, None), network="default", **figures):
    figures = {"loss": 0.0, "queue_ns": 0, "window_ns": 12 * SECOND} | figures
    return FabricLink(network, hop.split(), (switches or hop).split(), list(tiers), list(racks), **figures)


def clos_links(racks, spines, pods=1, cores=2, faults=None):
    """`faults` has figures for hops such as "leaf1 spine2", and those links come first."""
    clos, faults, links = Clos(racks, spines, pods, cores), faults or {}, {}
    names = {name: address for address, name in clos.switch_at.items()}
    for cable in clos.cables:
        for ends in (cable, cable[::-1]):
            links[" ".join(ends)] = link(
                " ".join(clos._interfaces[each] for each in (ends, ends[::-1])),
                " ".join(names[each] for each in ends),
                ["lsc".index(each[0]) + 1 for each in ends],
                [each.replace("leaf", "r") if each.startswith("leaf") else None for each in ends],
            )
    return [*(replace(links.pop(hop), **figures) for hop, figures in faults.items()), *links.values()]


def incident(key, kind, host=None, summary=None, **fields):
    evidence = {"summary": summary} if summary else {}
    return Event("", key, Phase.OPENED, Kind(kind), host=host, since_ns=NOW_NS, evidence=evidence, **fields)


def _give(answer):
    if isinstance(answer, Exception):
        raise answer
    return answer


@dataclass
class Answers:
    """An answer that is an exception is raised."""

    links: object = ()
    incidents: object = ()
    changes: list = field(default_factory=list)
    routes: object = ()
    clocks: list = field(default_factory=list)
    paths: list = field(default_factory=list)

    def fabric(self):
        return _give(self.links)

    def trace(self, *_):
        return _give(self.routes)

    def _clocks(self):
        return self.clocks

    def delays(self):
        return self.paths

    def watch(self, after=None, timeout=None):
        log = EventLog("run")
        for each in _give(self.incidents):
            log.add(each)
        return [*log.open_incidents(), *map(log.add, self.changes)]

    def run(self, command, *arguments):
        return CliRunner().invoke(command, list(map(str, arguments)), obj=self)
