"""The controller's Prometheus metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from huygens.migration._protocol import Cause


class Figures(NamedTuple):
    step: int
    vacant_ranks: int
    spares: int
    moves: Mapping[Cause, int]
    lost_s: float
    lateness_s: Sequence[tuple[str, float]]  # by rank, with its host


class JobCollector(Collector):
    """Another thread collects, so `figures` is replaced whole."""

    def __init__(self, figures: Figures) -> None:
        self.figures = figures

    def collect(self) -> Iterator[Metric]:
        figures = self.figures
        yield GaugeMetricFamily("huygens_job_step", "The job's step", figures.step)
        yield GaugeMetricFamily("huygens_job_vacant_ranks", "Ranks that no process has", figures.vacant_ranks)
        yield GaugeMetricFamily("huygens_job_spares", "Spares on healthy hosts", figures.spares)
        moves = CounterMetricFamily("huygens_job_moves", "Ranks taken from a process", labels=["cause"])
        for cause in get_args(Cause):
            moves.add_metric([cause], figures.moves.get(cause, 0))
        yield moves
        yield CounterMetricFamily(
            "huygens_job_lost_seconds", "Time lost to moves, with the steps repeated", figures.lost_s
        )
        lateness = GaugeMetricFamily(
            "huygens_job_rank_lateness_seconds",
            "How long the other ranks wait for a rank in each step",
            labels=["rank", "host"],
        )
        for rank, (host, late_s) in enumerate(figures.lateness_s):
            lateness.add_metric([str(rank), host], late_s)
        yield lateness
