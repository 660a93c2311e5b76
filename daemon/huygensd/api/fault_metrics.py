"""The metrics of open incidents and of the links between switches, each with a limit on its series."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence, Set

from prometheus_client.core import GaugeMetricFamily, Metric

from huygens._fabric import FabricLink
from huygens._incidents import Event
from huygens._units import SECOND
from huygensd.api.tuning import API

_INCIDENT = "kind", "host", "peer", "network", "direction", "switch", "group", "hop", "parent"
_LINK = "network", "hop"


def _hop(ends: Sequence[str] | None) -> str:
    return " -> ".join(ends or ())


def _labels(incident: Event, parent: Event | None) -> tuple[str, ...]:
    """The parent is given by its kind, since each id would start a new series."""
    own = (str(getattr(incident, label) or "") for label in _INCIDENT[:-2])
    return *own, _hop(incident.hop), str(parent.kind) if parent else ""


def incident_metric(incidents: Mapping[str, Event], name: str, peers: Set[str] | None) -> Metric:
    """With `peers`, only the incidents of host `name`, of those peers, and of a whole network or mesh."""
    near = {None, name, *(peers or ())}
    series = dict.fromkeys(
        _labels(each, incidents.get(each.parent or ""))
        for each in incidents.values()
        if peers is None or each.peer == name or not near.isdisjoint(each.hosts or [each.host])
    )
    metric = GaugeMetricFamily("huygens_incident", "1 while an incident is open.", labels=_INCIDENT)
    for labels in sorted(series, key=lambda each: bool(each[-1]))[: API.max_incident_series]:  # causes first
        metric.add_metric(labels, 1)
    return metric


def _link_metrics(links: Sequence[FabricLink]) -> Iterator[Metric]:
    worst: dict[tuple[str, str], FabricLink] = {}
    for link in links[: API.max_link_series]:
        worst.setdefault((link.network, _hop(link.hop)), link)
    losses = GaugeMetricFamily("huygens_fabric_link_loss_ratio", "Loss on the worst links.", labels=_LINK)
    queues = GaugeMetricFamily(
        "huygens_fabric_link_queue_seconds", "Queues on the worst links.", labels=_LINK
    )
    for labels, link in worst.items():
        if link.loss is not None:
            losses.add_metric(labels, link.loss)
        if link.queue_ns is not None:
            queues.add_metric(labels, link.queue_ns / SECOND)
    yield from (losses, queues)
    switches = {(link.network, switch) for link in links for switch in link.switches}
    yield GaugeMetricFamily("huygens_fabric_switches", "Switches at the ends of known links.", len(switches))
    yield GaugeMetricFamily("huygens_fabric_links", "Known links, once for each direction.", len(links))


class FabricMetrics:
    def __init__(self, links: Callable[[], Sequence[FabricLink] | None]) -> None:
        """`links` lists the worst first. It gives None on a host that is not a coordinator."""
        self._links = links
        self._metrics: list[Metric] = []
        self._made_s = -math.inf

    def collect(self, now_s: float) -> list[Metric]:
        if now_s - self._made_s >= API.links_reuse_s:
            links = self._links()
            self._metrics = [] if links is None else list(_link_metrics(links))
            self._made_s = now_s if links else -math.inf
        return self._metrics
