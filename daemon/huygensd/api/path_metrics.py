"""The metrics of the paths into this host."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from weakref import WeakKeyDictionary

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from huygens._units import MINUTE, SECOND
from huygens.core.agent import Agent
from huygens.core.probing.path_stats import HISTOGRAM_EDGES_NS, PathStats

_PATH = "src", "dst", "network"
_BUCKETS = [*(repr(edge_ns / SECOND) for edge_ns in HISTOGRAM_EDGES_NS), "+Inf"]
_EMPTY = [0] * (len(_BUCKETS) + 1)

_Counts = list[int]  # of each bucket, and then the sum in nanoseconds


class PathMetrics:
    def __init__(self, *, is_per_path: bool) -> None:
        self._is_per_path = is_per_path
        # A network's counters must not fall when one of its links ends.
        self._networks: dict[str, _Counts] = defaultdict(_EMPTY.copy)
        self._counted = WeakKeyDictionary[PathStats, _Counts]()

    def collect(self, agent: Agent, now_ns: int) -> Iterator[Metric]:
        received = CounterMetricFamily("huygens_probes_received", "Probes that arrived.", labels=_PATH)
        lost = CounterMetricFamily("huygens_probes_lost", "Probes that the path lost.", labels=_PATH)
        p50, p99 = (
            GaugeMetricFamily(
                f"huygens_path_delay_{name}_seconds",
                f"The {name} one-way delay of the last minute.",
                labels=_PATH,
            )
            for name in ("p50", "p99")
        )
        own = agent.own(now_ns)
        for link in agent.links.established:
            labels, stats = [link.name, agent.settings.name, link.network], link.probes.receiver.stats
            received.add_metric(labels, stats.received)
            lost.add_metric(labels, stats.lost)
            delay = link.describe(now_ns, own, MINUTE).inbound
            if delay and delay.p50_ns is not None and delay.p99_ns is not None:
                p50.add_metric(labels, delay.p50_ns / SECOND)
                p99.add_metric(labels, delay.p99_ns / SECOND)
        yield from (received, lost, p50, p99, self._histograms(agent))

    def _add_to_network(self, network: str, stats: PathStats, counts: _Counts) -> _Counts:
        total = self._networks[network]
        for index, before in enumerate(self._counted.get(stats, _EMPTY)):
            total[index] += counts[index] - before
        self._counted[stats] = counts
        return total

    def _histograms(self, agent: Agent) -> Metric:
        name, series = agent.settings.name, dict[tuple[str, ...], _Counts]()
        for link in agent.links.established:
            stats = link.probes.receiver.stats
            counts = [*stats.histogram, stats.total_delay_ns]
            if self._is_per_path:
                series[link.name, name, link.network] = counts
            else:
                series[name, link.network] = self._add_to_network(link.network, stats, counts)
        labels = _PATH if self._is_per_path else _PATH[1:]
        metric = HistogramMetricFamily(
            "huygens_one_way_delay_seconds", "Probes' one-way delays.", labels=labels
        )
        for values, (*buckets, total_ns) in series.items():
            metric.add_metric(
                values, list(zip(_BUCKETS, accumulate(buckets), strict=True)), total_ns / SECOND
            )
        return metric
