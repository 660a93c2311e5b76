"""What queues or drops a probe in the model: other traffic, bad hosts, and the faults that are made.

The background was fixed before the estimator was first run on it. Do not soften it to meet a target.
Its form follows published measurements: most bursts last tens of microseconds, and load is uneven (Zhang et
al., IMC 2017); congestion drops vary with load, while a bad link's loss is steady (Zhuo et al., SIGCOMM
2017). The numbers are assumed.
"""

from dataclasses import dataclass

import numpy as np

EPISODE = np.dtype([("port", int), *((name, float) for name in ("start_s", "end_s", "loss", "queue_ms"))])


@dataclass(frozen=True)
class Background:
    floor_loss: tuple = (1e-6, 1e-5)  # of each port. Every range is log-uniform.
    heat_sigma: float = (
        1.2  # of a lognormal factor on a port's bursts: one in a thousand has 20 times the mean
    )
    microburst_share: float = 0.01  # of the time
    microburst_ms: float = 0.05  # the mean of its queue
    link_episodes_per_s: float = 0.1
    inbound_episodes_per_s: float = 0.3  # incast fills the port toward a host
    outbound_episodes_per_s: float = 0.03
    episode_s: tuple = (0.001, 3)  # Pareto with index 1/2: a tenth last over 0.1 s, and 3 % over a second
    episode_queue_ms: tuple = (0.1, 2)
    dropping_share: float = 0.15  # of the episodes
    episode_loss: tuple = (0.001, 0.2)
    lossy_hosts: float = 0.005  # a share of the hosts, in one direction and for good
    host_loss: tuple = (0.005, 0.05)
    congested_hosts: float = 0.005  # likewise, inbound
    host_queue_ms: tuple = (0.5, 5)
    congested_loss: tuple = (0.0001, 0.01)
    lost_reports: float = 0.01


def log_uniform(rng, ends, size=None):
    return np.exp(rng.uniform(*np.log(ends), size))


class Traffic:
    def __init__(self, rng, wiring, background):
        self._rng, self._wiring, self._background = rng, wiring, background
        self._episodes, self._drawn_s = np.zeros(0, EPISODE), 0.0
        sigma, hosts = background.heat_sigma, len(wiring.hosts)
        self.heat = rng.lognormal(-(sigma**2) / 2, sigma, wiring.port_count)
        self._floors = log_uniform(rng, background.floor_loss, wiring.port_count)
        self._episodes_per_s = self.heat * np.repeat(
            [
                background.link_episodes_per_s,
                background.outbound_episodes_per_s,
                background.inbound_episodes_per_s,
            ],
            [len(wiring.links), hosts, hosts],
        )
        lossy = rng.choice([*wiring.outbound, *wiring.inbound], round(background.lossy_hosts * hosts))
        self.add(lossy, 0, np.inf, log_uniform(rng, background.host_loss, len(lossy)), 0)
        full = rng.choice(wiring.inbound, round(background.congested_hosts * hosts))
        ranges = background.congested_loss, background.host_queue_ms
        self.add(full, 0, np.inf, *(log_uniform(rng, each, len(full)) for each in ranges))

    def add(self, ports, start_s, end_s, loss, queue_ms):
        new = np.zeros(len(ports), EPISODE)
        for name, column in zip(EPISODE.names, (ports, start_s, end_s, loss, queue_ms), strict=True):
            new[name] = column
        self._episodes = np.concatenate((self._episodes, new))

    def _draw_episodes(self, until_s):
        rng, background = self._rng, self._background
        counts = rng.poisson(self._episodes_per_s * (until_s - self._drawn_s))
        size, (shortest_s, longest_s) = counts.sum(), background.episode_s
        starts_s = rng.uniform(self._drawn_s, until_s, size)
        self.add(
            np.repeat(np.arange(len(counts)), counts),
            starts_s,
            starts_s + np.minimum(shortest_s * (1 + rng.pareto(0.5, size)), longest_s),
            log_uniform(rng, background.episode_loss, size) * (rng.random(size) < background.dropping_share),
            log_uniform(rng, background.episode_queue_ms, size),
        )
        self._drawn_s = until_s

    def carry(self, sent_s):
        """Takes the time of one probe on each flow. Returns which are lost, and each one's queue in ms."""
        rng, wiring, background = self._rng, self._wiring, self._background
        self._draw_episodes(sent_s.max())
        self._episodes = episodes = self._episodes[self._episodes["end_s"] > sent_s.min()]
        flows, counts = wiring.flows_on(episodes["port"]), wiring.flow_counts[episodes["port"]]
        starts_s, ends_s = (np.repeat(episodes[name], counts) for name in ("start_s", "end_s"))
        times_s = sent_s[flows]
        hits = ((starts_s <= times_s) & (times_s < ends_s)).nonzero()[0]
        flows, met = flows[hits], episodes[counts.cumsum().searchsorted(hits, "right")]
        is_lost, queues_ms = np.zeros(len(sent_s), bool), np.zeros(len(sent_s), np.float32)
        is_lost[flows[rng.random(len(flows)) < met["loss"]]] = True
        is_lost[wiring.draw_flows(rng, self._floors)] = True
        np.add.at(queues_ms, flows, (met["queue_ms"] * rng.uniform(0.5, 1.5, len(flows))).astype(np.float32))
        flows = wiring.draw_flows(rng, np.minimum(background.microburst_share * self.heat, 1))
        queues_ms[flows] += rng.exponential(background.microburst_ms, len(flows))
        return is_lost, queues_ms
