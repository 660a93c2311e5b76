"""A fake mesh's links between switches, and the routes over them."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection

from huygens._fabric import FabricLink, FabricRoute
from huygens._incidents import Direction, Event
from huygens._types import Delay
from huygens._units import SECOND

_FLOWS, _SENT, _WINDOW_NS = 16, 160, 10 * SECOND

Hop = tuple[str, str]


def _hops(incident: Event) -> list[Hop]:
    """The directions of the link that it names, if it names one."""
    if not incident.hop:
        return []
    tail, head = incident.hop
    return [(tail, head), (head, tail)][: 1 + (incident.direction == Direction.BOTH)]


class Fabric:
    """Each switch has one address."""

    def __init__(self, network: str) -> None:
        self._network = network
        self._links: dict[Hop, tuple[float, int]] = {}  # the loss and the queue
        self._routes: dict[tuple[str, str], list[list[str]]] = defaultdict(list)
        self._tiers: dict[str, int] = {}

    def set_link(self, hop: Hop, loss: float, queue_ns: int) -> None:
        self._links[hop] = loss, queue_ns

    def add_route(self, src: str, dst: str, hops: list[str]) -> None:
        self._routes[src, dst].append(hops)
        for hop in itertools.pairwise(hops):
            self._links.setdefault(hop, (0.0, 0))
        for index, switch in enumerate(hops):
            self._tiers[switch] = min(index + 1, len(hops) - index, self._tiers.get(switch, len(hops)))

    def links(self, incidents: Collection[Event]) -> list[FabricLink]:
        """A link that only an incident has named is listed too, with no figures."""
        named = {(each.network, hop): each.incident for each in incidents for hop in _hops(each)}
        switches = {(each.network, each.switch): each.incident for each in incidents if each.switch}
        links, unknown = [], (None, None)
        for network, hop in dict.fromkeys([*((self._network, hop) for hop in self._links), *named]):
            loss, queue_ns = self._links.get(hop, unknown) if network == self._network else unknown
            ids = named.get((network, hop)), *(switches.get((network, each)) for each in hop)
            links.append(
                FabricLink(
                    network or self._network,
                    list(hop),
                    list(hop),
                    [self._tiers.get(each, 1) for each in hop],
                    [None, None],
                    loss,
                    queue_ns,
                    sent=0 if loss is None else _SENT,
                    flows=_FLOWS,
                    window_ns=_WINDOW_NS,
                    incident=next(filter(None, ids), None),
                )
            )
        return sorted(
            links, key=lambda each: (not each.incident, -(each.loss or 0), -(each.queue_ns or 0), each.hop)
        )

    def routes(self, path: Delay) -> list[FabricRoute]:
        """Each adds its links' loss and queues to those of the path. By default one route has no hops."""
        known, routes = self._routes.get((path.src, path.dst), [[]]), []
        for hops in known:
            links = [self._links[each] for each in itertools.pairwise(hops)]
            loss = round(1 - (1 - (path.loss or 0)) * math.prod(1 - lost for lost, _ in links), 9)
            delay_ns = None
            if path.p50_ns is not None and loss < 1:
                delay_ns = path.p50_ns + sum(queue_ns for _, queue_ns in links)
            flows = max(_FLOWS // len(known), 1)
            routes.append(
                FabricRoute(path.src, path.dst, path.network, [*hops], flows, loss, _SENT, delay_ns)
            )
        return sorted(routes, key=lambda each: -(each.loss or 0))
