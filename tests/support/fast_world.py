"""A mesh for failure detection alone, many times quicker to simulate than a full one.

The nodes, their sessions, messages, kernel checks and leaders are the real ones. Probes are not: the
detector is given counts and delays from `fast_paths`, as if the clocks agreed. No host ever syncs,
and each path has one route, so no flows are probed.
"""

import dataclasses
import functools
import random
from unittest import mock

import numpy as np
from msgspec.structs import replace

from huygens.core.detector.loss import Gaps
from huygens.core.links.table import LinkTable
from huygens.core.probing.receiver import ProbeCount
from huygens.core.probing.records import Batch, RecordQueue
from huygens.core.protocol.messages import ClockState, Column, Line
from huygens.core.protocol.wire import QUIET_ROUNDS, ROUND_NS
from huygens.sim.network import PathFault
from huygens.sim.world import World
from support.fast_paths import FullQueue, Path, Stream

_CLOCK = ClockState(1, Line(0, 0, 0.0), 100, 10_000)
_NO_COLUMNS = Column(), Column()
_NO_FAULT = PathFault()


class _RecordQueue(RecordQueue):
    def add(self, now_ns, batch):
        super().add(now_ns, batch)
        self._waiting, self._unread = [], []

    def take(self):
        return {}, []

    def take_arrivals(self):
        return None


def _without_flows(stamps, *arguments):
    return replace(stamps(*arguments), flows=None)


class _LinkTable(LinkTable):
    def _create(self, *arguments, **options):
        link = super()._create(*arguments, **options)
        link.probes.receive = lambda *_, **__: None
        link.probes.take_unreported = lambda: _NO_COLUMNS
        link.stamps = functools.partial(_without_flows, link.stamps)
        return link

    def _queue_trains(self, now_ns, link):
        if link.peer and not link.departed and (session := self._transport.session_to(link.route)):
            self.prober.send(link, link.pace(now_ns, session).stride)

    def take_departures(self, _):
        pass

    def take_arrivals(self, now_ns, _, rounds):
        for link in self.all.values():
            if (stream := self.prober.inbound(link)) and stream.last > max(
                stream.taken, self.prober.first_round
            ):
                stream.taken = stream.last
                link.health.state.note_probe(now_ns, 0, stream.last, rounds)

    def measure(self, now_ns, own, *, stalled):
        for link in self.all.values():
            if (stream := self.prober.inbound(link)) and stream.arrived:
                gaps = self._measure_delay(now_ns, link, stream)
                if not stalled and not link.departed and now_ns - link.created_ns > 10**9:
                    lost = stream.sent - stream.arrived
                    link.count(now_ns, ProbeCount(lost, stream.arrived, stream.cut_short), gaps)
                stream.sent = stream.arrived = stream.cut_short = stream.scattered = 0
                stream.samples = []

    def _measure_delay(self, now_ns, link, stream):
        """Only if the peer's timestamps have come."""
        back, delay = self.prober.outbound(link), link.health.delay
        if not back or now_ns - link.heard_ns > 500_000_000:
            return Gaps()
        delay.compare_clocks(now_ns, _CLOCK, _CLOCK)
        if not stream.samples:
            delay.add_medians(now_ns, stream.outside_ns, back.inside_ns + back.outside_ns)
            lost = stream.sent - stream.arrived
            return Gaps(stream.scattered + (lost > stream.scattered), 0, lost)  # the rest is one outage
        inward, outward = (np.array(stream.samples).tobytes(), np.array([0, back.outside_ns, 0]).tobytes())
        return delay.add(now_ns, inward, outward, (stream.inside_ns, back.inside_ns))

    def fit(self, *_):
        return b""

    def paths(self, *_):
        return b"\x90"


class _Prober:
    """One daemon's streams."""

    def __init__(self, world, host):
        self._world, self._host, self._sent = world, host, {}
        self.first_round = world.now_ns // ROUND_NS

    def send(self, link, stride):
        number, ends = link.probes.sender.stream, link.route[:2]
        stream = self._world.stream(ends)
        if self._sent.get(number) is not stream:
            self.end(number)
        if (stream.stride, stream.sender) != (stride, self._host.name):
            stream.advance(self._world.now_ns)
            self._sent[number], stream.stride, stream.sender = stream, stride, self._host.name
            self._world.expect_silence(ends)

    def end(self, number):
        if stream := self._sent.pop(number, None):
            stream.advance(self._world.now_ns)
            stream.stride = 0

    def pause(self, until_ns):
        for stream in self._sent.values():
            stream.drawn = max(stream.drawn, until_ns // ROUND_NS)

    def stop(self):
        for number in list(self._sent):
            self.end(number)

    def inbound(self, link):
        stream = self._world.streams.get((link.route.remote, link.route.local))
        if not stream or not link.peer or stream.sender != link.name:
            return None
        stream.advance(self._world.now_ns)
        return stream

    def outbound(self, link):
        return self._sent.get(link.probes.sender.stream)

    def drain(self, true_ns):
        return Batch(b"", true_ns // ROUND_NS, 0, 0)


class _Clocks:
    def __init__(self, rng):
        self._start_ns, self._rate = int(rng.integers(10**12, 10**15)), 1 + float(rng.uniform(-50e-6, 50e-6))

    def raw_at(self, true_ns):
        return self._start_ns + round(true_ns * self._rate)

    def true_at(self, raw_ns):
        return round((raw_ns - self._start_ns) / self._rate)


class FastWorld(World):
    """Change faults and addresses only between runs."""

    def __init__(self, setup, *, start=True):
        super().__init__(dataclasses.replace(setup, alarms=False), start=start)
        self.streams, self.queues = {}, {}  # by their two addresses; by port and direction
        self._paths, self._doubtful, self._random = {}, set(), random.Random(setup.seed)
        for host in self.hosts.values():
            host.clocks = _Clocks(self.spawn())

    def run(self, seconds):
        self._paths = {}
        for ends, stream in self.streams.items():
            stream.path = self._path(*ends)
            self.expect_silence(ends)
        super().run(seconds)
        for stream in self.streams.values():
            stream.advance(self.now_ns)

    def fill(self, name, direction, full_ns, loss=0.0, network=0, **shape):
        """Keeps the queue toward a host ("rx") or from it ("tx") full. A `full_ns` of 0 ends that."""
        key = self.hosts[name].addresses[network].ip, direction
        self.queues[key] = FullQueue(full_ns, loss, self.now_ns, **shape) if full_ns else None

    def start(self, name):
        host = self.hosts[name]
        prober = _Prober(self, host)
        with (
            mock.patch.multiple("huygens.core.agent", LinkTable=_LinkTable, RecordQueue=_RecordQueue),
            mock.patch("huygens.sim.world.SimulatedProber", return_value=prober),
        ):
            super().start(name)
        host.agent.links.prober = prober
        host.agent.time_ns = lambda raw_ns: self.setup.date_ns + host.clocks.true_at(raw_ns)

    def kill(self, name, *, reboot=False):
        if daemon := self.hosts[name].daemon:
            daemon.prober.stop()
        super().kill(name, reboot=reboot)

    def freeze(self, name, seconds):
        super().freeze(name, seconds)
        self.hosts[name].daemon.prober.pause(self.hosts[name].daemon.frozen_until_ns)

    def stream(self, ends):
        if ends not in self.streams:
            self.streams[ends] = Stream(self.now_ns)
            self.streams[ends].path = self._path(*ends)
        return self.streams[ends]

    def _path(self, local, remote):
        if (local, remote) not in self._paths:
            path = None
            if local in self.ports and remote in self.ports:
                src, dst = self.ports[local][1], self.ports[remote][1]
                queues = [each for key in ((src, "tx"), (dst, "rx")) if (each := self.queues.get(key))]
                path = Path(
                    self.network.loss, self.network.faults.get((src, dst), _NO_FAULT), queues, self._random
                )
                path.shares_bursts = bool(self.queues.get((src, "tx")))
            self._paths[local, remote] = path
        return self._paths[local, remote]

    def _carry(self, local, remote, sent_ns, size, flow=0):
        if local == remote:
            return sent_ns + 1000
        if not (path := self._path(local, remote)) or size > path.mtu:
            return -1
        inside_ns, outside_ns = path.carry(sent_ns)
        return -1 if outside_ns < 0 else sent_ns + inside_ns + outside_ns

    def expect_silence(self, ends):
        """Follows a stream round by round, as the probe thread does, unless it cannot fall silent."""
        if ends not in self._doubtful and not self._is_steady(self.streams[ends]):
            self._doubtful.add(ends)
            self.at(self.now_ns, functools.partial(self._check_silence, ends))

    def _is_steady(self, stream):
        return (
            stream.stride and stream.path and stream.path.is_calm and stream.drawn <= self.now_ns // ROUND_NS
        )

    def _check_silence(self, ends):
        stream, now = self.streams[ends], self.now_ns // ROUND_NS
        stream.advance(self.now_ns)
        host, due = self.ports.get(ends[1], (None,))[0], stream.last + QUIET_ROUNDS
        if now == due and host and host.daemon and host.daemon.frozen_until_ns < self.now_ns:
            host.node.alarm(host.clocks.raw_at(self.now_ns))
            self._act(host)
        may_resume = stream.stride and stream.path and stream.path.loss < 1
        if (due > now or may_resume) and not self._is_steady(stream):
            self.at(max(due, now + 1) * ROUND_NS, functools.partial(self._check_silence, ends))
        else:
            self._doubtful.discard(ends)

    def _sample(self):
        self.at(self.now_ns + 10**15, self._sample)

    def _probe(self, _):
        pass
