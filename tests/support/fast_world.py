"""A mesh for failure detection alone, many times quicker to simulate than a full one.

The nodes, their sessions, messages, kernel checks and leaders are the real ones. Probes are not: each round
only draws which trains arrive. So there are no delays, and no host ever syncs.
"""

import dataclasses
import random
from unittest import mock

import numpy as np

from huygens.core.detector.loss import Gaps
from huygens.core.links.link import Link
from huygens.core.links.table import LinkTable
from huygens.core.probing.records import Batch, RecordQueue
from huygens.core.protocol.wire import QUIET_ROUNDS, RECORD, ROUND_NS, TRAIN_LENGTH
from huygens.sim.world import World

_NONE = np.empty(0, RECORD)
_SLOW_STRIDE = 16
_HOP_NS, _BURST_NS = 3000, 192_000


class _RecordQueue(RecordQueue):
    def add(self, now_ns, batch):
        super().add(now_ns, batch)
        self._waiting, self._unread = [], []

    def take(self):
        return {}, (_NONE["time_ns"], _NONE["system_ns"])

    def take_arrivals(self):
        return None


class _Link(Link):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.probes.receive = lambda *_, **__: None
        self.counted = None

    def measure(self, now_ns, own, *, stalled):
        counts, before = self.prober.counts(self.route.remote), self.counted
        self.counted = counts
        if before and not stalled and not self.departed and counts[0] > before[0]:
            self.health.loss.add(arrived := counts[0] - before[0], counts[1] - before[1] - arrived, Gaps())


class _LinkTable(LinkTable):
    def _create(self, *arguments):
        with mock.patch("huygens.core.links.table.Link", _Link):
            link = super()._create(*arguments)
        link.prober = self.prober
        return link

    def _queue_trains(self, now_ns, link):
        if link.peer and not link.departed and self._transport.session_to(link.route):
            self.prober.send(link, _SLOW_STRIDE if link.is_slowed(now_ns) else 1)

    def take_departures(self, _):
        pass

    def take_arrivals(self, now_ns, _, rounds):
        for link in self.all.values():
            last = self.prober.take_last_round(link.route.remote)
            if last is not None and link.peer:
                link.health.state.note_probe(now_ns, 0, last, rounds)

    def fit(self, *_):
        return b""

    def paths(self, *_):
        return b"\x90"


class _Prober:
    """One daemon's part of the world's tables."""

    def __init__(self, world, host):
        self._world, self._own, self._streams = world, world.places[host.addresses[0].ip][1], {}
        self._taken, self._first = {}, int(world.rounds[self._own])
        world.strides[:, self._own, :], world.last[:, :, self._own] = 0, -1

    def send(self, link, stride):
        place = self._streams[link.probes.sender.buffer.stream] = self._world.places[link.route.remote]
        self._world.strides[place[0], self._own, place[1]] = stride

    def end(self, stream):
        if place := self._streams.pop(stream, None):
            self._world.strides[place[0], self._own, place[1]] = 0

    def counts(self, ip):
        place = *self._world.places[ip], self._own
        return self._world.arrived.item(place), self._world.sent.item(place)

    def take_last_round(self, ip):
        last = self._world.last.item(*self._world.places[ip], self._own)
        is_news, self._taken[ip] = last > self._taken.get(ip, -1), last
        return last - self._first if is_news else None

    def drain(self, _):
        return Batch(_NONE, self._world.rounds.item(self._own) - self._first, 0, 0)


class _Clocks:
    def __init__(self, rng):
        self._start_ns, self._rate = int(rng.integers(10**12, 10**15)), 1 + rng.uniform(-50e-6, 50e-6)

    def raw_at(self, true_ns):
        return self._start_ns + round(true_ns * self._rate)

    def true_at(self, raw_ns):
        return round((raw_ns - self._start_ns) / self._rate)


class FastWorld(World):
    def __init__(self, setup):
        super().__init__(dataclasses.replace(setup, alarms=False))
        self.places = {
            address.ip: (network, number)
            for number, host in enumerate(self.hosts.values())
            for network, address in enumerate(host.addresses)
        }
        shape = len(setup.networks), setup.hosts, setup.hosts  # from the second to the third
        self.strides, self.sent, self.arrived, self.last = np.zeros((4, *shape), np.int64)
        self.rounds, self._draws, self._random = (
            np.zeros(setup.hosts, np.int64),
            self.spawn(),
            random.Random(setup.seed),
        )
        for host in self.hosts.values():
            host.clocks = _Clocks(self._draws)
        self.network.carry_one = self._carry_one
        self.at(ROUND_NS, self._round)

    def start(self, name):
        host = self.hosts[name]
        prober = _Prober(self, host)
        with (
            mock.patch.multiple("huygens.core.agent", LinkTable=_LinkTable, RecordQueue=_RecordQueue),
            mock.patch("huygens.sim.world.SimulatedProber", return_value=prober),
        ):
            super().start(name)
        node = host.node
        node.agent.links.prober = prober
        node.agent.time_ns = lambda raw_ns: self.setup.date_ns + host.clocks.true_at(raw_ns)

    def _sample(self):
        pass

    def _probe(self, _):
        pass

    def _carry_one(self, src_ip, dst_ip, sent_ns, size):
        if src_ip == dst_ip:
            return sent_ns + 1000
        fault, load, draw = (
            self.network.faults.get((src_ip, dst_ip)),
            self.network.loads[dst_ip],
            self._random,
        )
        if draw.random() < self.network.loss or (fault and (size > fault.mtu or draw.random() < fault.loss)):
            return -1
        queued_ns = round(draw.expovariate((1 - load) / _BURST_NS)) if draw.random() < load else 0
        return sent_ns + _HOP_NS + queued_ns + (fault.extra_ns if fault else 0)

    def _round(self):
        now_ns, hosts = self.now_ns, list(self.hosts.values())
        turning = np.array(
            [
                bool(d and d.thread_alive and now_ns >= d.frozen_until_ns)
                for d in (each.daemon for each in hosts)
            ]
        )
        passing = np.full(self.last.shape, 1 - self.network.loss)
        for (src_ip, dst_ip), fault in self.network.faults.items():
            if fault.loss:
                passing[*self.places[src_ip], self.places[dst_ip][1]] *= 1 - fault.loss
        self.rounds += turning
        due = (
            (self.strides > 0)
            & (self.rounds[:, None] % np.maximum(self.strides, 1) == 0)
            & turning[:, None]
            & turning
        )
        arrived = (self._draws.random((TRAIN_LENGTH, *due.shape)) < passing).sum(axis=0) * due
        self.sent += TRAIN_LENGTH * due
        self.arrived += arrived
        self.last = np.where(arrived, self.rounds, self.last)
        alarmed = ((self.last >= 0) & (self.rounds - self.last == QUIET_ROUNDS)).any(axis=(0, 1)) & turning
        for number in alarmed.nonzero()[0]:
            hosts[number].node.alarm(hosts[number].clocks.raw_at(now_ns))
            self._act(hosts[number])
        self.at(now_ns + round(ROUND_NS * self._random.uniform(0.75, 1.25)), self._round)
