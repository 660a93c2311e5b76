"""The Prometheus metrics, read from the core at each scrape. See docs/reference/metrics.md."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import generate_latest
from prometheus_client.registry import Collector, CollectorRegistry

from huygens._status import Status
from huygens._types import State
from huygens._units import SECOND
from huygens.core.node import Node
from huygens.core.status import LINK_STATES
from huygensd.api.fault_metrics import FabricMetrics, incident_metric
from huygensd.api.http import Response, plain
from huygensd.api.path_metrics import PathMetrics
from huygensd.api.tuning import API
from huygensd.clock.discipline import Discipline
from huygensd.status import StatusSource

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics(Collector):
    def __init__(
        self,
        node: Node,
        now_ns: Callable[[], int],
        source: StatusSource,
        discipline: Discipline,
        histograms: str,
    ) -> None:
        self._agent, self._now_ns, self._source, self._discipline = node.agent, now_ns, source, discipline
        self._paths = PathMetrics(is_per_path=histograms == "path")
        self._fabric = FabricMetrics(
            lambda: node.coordinator.tables.fabric_links() if node.coordinator else None
        )
        self._registry = CollectorRegistry(auto_describe=False)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._body, self._made = b"", -API.metrics_reuse_s

    async def answer(self, target: str) -> Response:
        path = target.partition("?")[0]
        if path == "/healthz":
            is_running = self._agent.records.is_running
            return (
                plain(200, "The probe thread runs.")
                if is_running
                else plain(503, "The probe thread has stopped.")
            )
        if path != "/metrics":
            return plain(404, "The metrics are at /metrics.")
        if time.monotonic() - self._made >= API.metrics_reuse_s:
            self._body, self._made = generate_latest(self._registry), time.monotonic()
        return Response(200, _CONTENT_TYPE, self._body)

    def collect(self) -> Iterator[Metric]:
        status = self._source.status([])
        yield from self._clock(status)
        yield from self._roles(status)
        yield from self._paths.collect(self._agent, self._now_ns())
        yield from self._incidents(status)
        yield from self._fabric.collect(time.monotonic())
        yield from self._health(status)

    def _clock(self, status: Status) -> Iterator[Metric]:
        states = GaugeMetricFamily(
            "huygens_sync_state", "1 for the state that this host is in.", labels=["state"]
        )
        for state in State:
            states.add_metric([state.value], state == status.state)
        timescale = GaugeMetricFamily("huygens_timescale_info", "Always 1.", labels=["timescale"])
        if status.timescale:
            timescale.add_metric([status.timescale], 1)
        yield from (states, timescale)
        for name, help_text, value, per_unit in (
            ("offset_seconds", "Mesh time minus the system clock.", status.offset_ns, SECOND),
            ("frequency_ratio", "The rate at which the offset grows.", status.frequency_ppm, 1e6),
            (
                "error_seconds",
                "One standard deviation of the distance from mesh time.",
                status.error_ns,
                SECOND,
            ),
            (
                "bound_seconds",
                "The guaranteed limit on the distance from mesh time.",
                status.bound_ns,
                SECOND,
            ),
            ("utc_bound_seconds", "The limit on the distance from UTC.", status.utc_bound_ns, SECOND),
        ):
            yield GaugeMetricFamily(
                f"huygens_clock_{name}", help_text, None if value is None else value / per_unit
            )
        yield CounterMetricFamily(
            "huygens_clock_steps", "Steps of the system clock by others.", status.clock_steps
        )

    def _roles(self, status: Status) -> Iterator[Metric]:
        agent, now_ns = self._agent, self._now_ns()
        info = GaugeMetricFamily("huygens_info", "Always 1.", labels=["name", "mode", "timestamping"])
        info.add_metric([status.name, status.mode, status.timestamping], 1)
        reply = agent.client.latest(now_ns)
        yield info
        yield GaugeMetricFamily(
            "huygens_reference", "1 on a reference host.", agent.role.is_reference(now_ns)
        )
        followed = GaugeMetricFamily(
            "huygens_reference_followed", "1 for the reference that mesh time follows.", labels=["reference"]
        )
        ignored = GaugeMetricFamily(
            "huygens_reference_ignored",
            "1 while a reference's clock is taken to be wrong.",
            labels=["reference"],
        )
        for name in filter(None, [status.reference, *status.ignored_references]):
            followed.add_metric([name], name == status.reference)
            ignored.add_metric([name], name != status.reference)
        yield from (followed, ignored)
        target = agent.mesh_clock.target
        yield GaugeMetricFamily(
            "huygens_reference_offset_seconds",
            "The followed reference's system clock minus mesh time.",
            target.reference_ahead_ns / SECOND if target and status.reference else None,
        )
        yield GaugeMetricFamily("huygens_mesh_hosts", "Members of the mesh.", reply.hosts if reply else None)
        yield GaugeMetricFamily(
            "huygens_report_interval_seconds",
            "Between this host's reports. Over 1 while a coordinator is overloaded.",
            agent.client.interval.seconds,
        )
        yield GaugeMetricFamily(
            "huygens_clock_disciplined",
            "1 while the system clock is steered, or chronyd is fed. Absent in observe mode.",
            None if status.mode == "observe" else self._discipline.is_working,
        )
        yield CounterMetricFamily(
            "huygens_clock_own_steps", "Steps of the system clock by this daemon.", self._discipline.steps
        )

    def _incidents(self, status: Status) -> Iterator[Metric]:
        """In a large mesh only coordinators export them all, which keeps the fleet's series few."""
        agent, now_ns = self._agent, self._now_ns()
        reply = agent.client.latest(now_ns)
        has_all = agent.client.own_rank is not None or bool(reply and reply.hosts <= API.small_mesh_hosts)
        yield incident_metric(agent.replica.events.open, status.name, None if has_all else set(status.peers))
        yield GaugeMetricFamily(
            "huygens_incidents_current",
            "1 while this host's view of incidents is current.",
            agent.reporter.is_current(now_ns),
        )

    def _health(self, status: Status) -> Iterator[Metric]:
        agent, now_ns = self._agent, self._now_ns()
        rejected = CounterMetricFamily("huygens_packets_rejected", "Datagrams dropped.", labels=["reason"])
        for reason, count in agent.transport.rejections.counts.items():
            rejected.add_metric([reason.value], count)
        links = GaugeMetricFamily("huygens_links", "Neighbours, once for each network.", labels=["state"])
        counts = Counter(link.state(now_ns) for link in agent.links.established)
        for state in LINK_STATES:
            links.add_metric([state], counts[state])
        yield from (rejected, links)
        yield GaugeMetricFamily("huygens_problems", "Lines under `huygens status`.", len(status.problems))
        yield GaugeMetricFamily(
            "huygens_probe_thread_up", "1 while the probe thread runs.", agent.records.is_running
        )
        for name, help_text, count in (
            ("probe_send_errors", "Probes that the kernel refused to send.", agent.records.last.send_errors),
            (
                "probe_records_dropped",
                "Probes and stamps that this host had no room for.",
                agent.records.last.dropped,
            ),
            (
                "transmit_stamps_missing",
                "Probes sent without a kernel timestamp.",
                agent.records.stamps_missing,
            ),
        ):
            yield CounterMetricFamily(f"huygens_{name}", help_text, count)
