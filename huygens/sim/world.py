"""Runs simulated hosts against true time. The nodes see only their own clocks and their packets."""

import dataclasses
import functools
import heapq
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from huygens._keys import KEY_BYTES, Key
from huygens._units import MS, SECOND
from huygens.core.agent import SavedState
from huygens.core.arrays import Ints
from huygens.core.background import Compute
from huygens.core.clock.mesh_clock import Publish
from huygens.core.cluster.neighbours import ring_neighbours
from huygens.core.detector.link_monitor import TcpProbe
from huygens.core.detector.link_state import TcpResult
from huygens.core.estimator.stages import Method
from huygens.core.node import Node
from huygens.core.probing.records import Hop
from huygens.core.probing.sender import EndStream, QueueTrains
from huygens.core.protocol.address import DEFAULT_NETWORK, InterfaceAddress, LocalAddress, Route
from huygens.core.protocol.messages import Answer, Command, Query, host_id
from huygens.core.protocol.rows import PROBE
from huygens.core.protocol.transport import Send
from huygens.core.protocol.wire import EVERY_FLOW, FLOWS
from huygens.core.settings import Settings
from huygens.sim.clocks import HostClocks, slew
from huygens.sim.host import Daemon, SimulatedHost
from huygens.sim.latency import StampNoise
from huygens.sim.network import MTU, Fabric, Network, PathFault
from huygens.sim.oscillator import Oscillators
from huygens.sim.prober import SimulatedProber
from huygens.sim.record import Record

PORT = 4890
_SAMPLE_NS = 230 * MS  # so that samples fall all over the one-second cycle
_PROBE_STEP_NS = 200 * MS
_ALARM_STEP_NS = 100 * MS
_SYN_BYTES = 32


@dataclass(frozen=True)
class Setup:
    """Hosts are named h1, h2 and so on. The first ones coordinate."""

    seed: int = 1
    hosts: int = 5
    coordinators: int = 2
    references: tuple[str, ...] | None = ("h1",)
    networks: tuple[str, ...] = (DEFAULT_NETWORK,)
    subnets: int = 0  # further networks, which no configuration names
    date_ns: int = 1_800_000_000 * SECOND
    offset_ns: int = 20 * MS  # system clocks start within this of true time
    max_bound_ns: int | None = None
    oscillators: Oscillators = field(default_factory=Oscillators)
    fabric: Fabric = field(default_factory=Fabric)
    method: Method = field(default_factory=Method)
    noise: StampNoise = field(default_factory=StampNoise)
    has_labels: bool = False  # each host knows its rack
    has_flows: bool | None = None  # whether their probes are carried; None: if there are several racks
    compute_ns: int = 100 * MS  # that each part of a large mesh's step takes in the background
    alarms: bool = False  # without them the run is faster, and silence is noticed at the next exchange


class World:
    def __init__(self, setup: Setup, *, start: bool = True) -> None:
        self.setup, self.now_ns, self.record = setup, 0, Record()
        self._rng = np.random.default_rng(setup.seed)
        self._keys = (Key(self._rng.bytes(KEY_BYTES)),)
        self.hosts = {f"h{number}": self._make_host(number) for number in range(1, setup.hosts + 1)}
        self.ports = {each.ip: (host, each.ip) for host in self.hosts.values() for each in host.addresses}
        numbers = {ip: int(host.name[1:]) for ip, (host, _) in self.ports.items()}
        self.network = Network(self.spawn(), setup.fabric, numbers)
        for host in self.hosts.values() if setup.has_labels else ():
            rack = self.network.rack_of(host.addresses[0].ip)
            host.settings = dataclasses.replace(host.settings, labels=(f"rack=r{rack}",))
        self._has_flows = setup.fabric.racks > 1 if setup.has_flows is None else setup.has_flows
        self._events: list[tuple[int, int, Callable[[], None]]] = []
        self._order, self._probed_ns = itertools.count(1), 0
        self._answers: dict[int, Answer] = {}
        self.at(_SAMPLE_NS, self._sample)
        if setup.alarms:
            self.at(_ALARM_STEP_NS, self._raise_alarms)
        for name in self.hosts if start else ():
            self.at(int(self._rng.integers(300 * MS)), functools.partial(self.start, name))

    def _make_host(self, number: int) -> SimulatedHost:
        setup, rng = self.setup, self.spawn()
        offset_ns = int(rng.uniform(-1, 1) * setup.offset_ns)
        coordinators = tuple(f"h{rank + 1}" for rank in range(min(setup.coordinators, setup.hosts)))
        addresses = tuple(
            LocalAddress(network, f"10.{index}.{number >> 8}.{number & 255}")
            for index, network in enumerate(setup.networks + ("",) * setup.subnets)
        )
        return SimulatedHost(
            Settings(
                f"h{number}",
                f"boot-{number}",
                PORT,
                coordinators,
                setup.references,
                max_bound_ns=setup.max_bound_ns,
                method=setup.method,
            ),
            addresses,
            HostClocks(rng, setup.date_ns + offset_ns, setup.oscillators),
            dataclasses.replace(setup.noise),
            self._keys,
            reference_error_ns=2 * setup.offset_ns,
            ips=[[each.ip] for each in addresses],
            machine=f"machine-{number}",
        )

    def spawn(self) -> np.random.Generator:
        return self._rng.spawn(1)[0]

    def edges(self) -> list[tuple[str, str]]:
        """The pairs that probe each other when every host runs."""
        names = list(self.hosts)
        rows = ring_neighbours([host_id(name) for name in names], self.setup.method.rings).tolist()
        pairs = {(one, other) for one, row in enumerate(rows) for other in row if one < other}
        return [(names[one], names[other]) for one, other in sorted(pairs)]

    @property
    def now_s(self) -> float:
        return self.now_ns / SECOND

    def raw_ns(self, name: str) -> int:
        return self.hosts[name].clocks.raw_at(self.now_ns)

    def run(self, seconds: float) -> Record:
        """Returns what the clocks showed meanwhile."""
        end_ns, first = self.now_ns + round(seconds * SECOND), len(self.record.rows)
        while self._events[0][0] <= end_ns:
            self.now_ns, _, event = heapq.heappop(self._events)
            event()
        self.now_ns = end_ns
        self._probe(0)
        return Record(self.record.rows[first:])

    def start(self, name: str) -> None:
        host, rng = self.hosts[name], self.spawn()
        last_segment = host.page[-1] if host.page else None
        node = Node(self.raw_ns(name), host.settings, host.keys, rng.bytes, last_segment, host.saved_state)
        host.is_on = True
        host.daemon = Daemon(node, SimulatedProber(rng, host.clocks, host.noise, self.now_ns))
        self._tell_addresses(host)

    def _tell_addresses(self, host: SimulatedHost) -> None:
        primary = tuple(
            LocalAddress(network, ips[0]) for network, ips in zip(self.setup.networks, host.ips, strict=False)
        )
        interfaces = tuple(
            InterfaceAddress(f"eth{port}", ip, 16, host.machine)
            for port, ips in enumerate(host.ips)
            for ip in ips
        )
        host.agent.set_addresses(host.clocks.raw_at(self.now_ns), primary, interfaces)
        self._locate(host)
        self._act(host)

    def readdress(self, name: str, ips: list[str], network: int = 0) -> None:
        """Gives one port of a host these addresses and no others. Coordinators are found by name."""
        host = self.hosts[name]
        self.ports = {ip: port for ip, port in self.ports.items() if port[1] != host.addresses[network].ip}
        self.ports |= dict.fromkeys(ips, (host, host.addresses[network].ip))
        host.ips[network] = ips
        if host.daemon:
            self._tell_addresses(host)
        for other in self.hosts.values():
            if other.daemon:
                self._locate(other)

    def _locate(self, host: SimulatedHost) -> None:
        for rank, coordinator in enumerate(host.settings.coordinators):
            route = Route(host.ips[0][0], self.hosts[coordinator].ips[0][0], PORT)
            host.agent.client.locate(rank, (route,), "")

    def reload(self, name: str) -> None:
        host = self.hosts[name]
        host.node.reconfigure(self.raw_ns(name), host.settings.coordinators, host.settings.references)
        self._locate(host)

    def stop(self, name: str) -> None:
        self.hosts[name].agent.stop(self.raw_ns(name))
        self._act(self.hosts[name])
        self.save(name)
        self.kill(name)

    def save(self, name: str) -> None:
        """As a daemon does within seconds of each change."""
        self.hosts[name].saved_state = self.hosts[name].node.saved_state(self.raw_ns(name))

    def kill(self, name: str, *, reboot: bool = False) -> None:
        host = self.hosts[name]
        if host.daemon:  # a daemon saves these as they change
            kept = host.node.saved_state(self.raw_ns(name))
            host.saved_state = (host.saved_state or SavedState())._replace(
                baselines=kept.baselines, incidents=kept.incidents, reached=kept.reached
            )
        host.daemon = None
        if reboot:
            host.page.clear()

    def power_off(self, name: str) -> None:
        """Its next start is a new boot."""
        self.kill(name, reboot=True)
        host = self.hosts[name]
        host.is_on = False
        host.settings = dataclasses.replace(host.settings, boot_id=f"boot-{next(self._order)}-{name}")

    def freeze(self, name: str, seconds: float) -> None:
        if daemon := self.hosts[name].daemon:
            daemon.frozen_until_ns = self.now_ns + round(seconds * SECOND)

    def pause(self, name: str, seconds: float) -> None:
        """Like a paused virtual machine: nothing runs on it, and its clocks stand still."""
        host = self.hosts[name]
        host.paused_until_ns = self.now_ns + round(seconds * SECOND)
        host.clocks.oscillator_faults.append(slew(self.now_s, -1e6, seconds))
        if host.clocks.is_disciplined:
            host.clocks.system_faults.append(host.clocks.oscillator_faults[-1])
        self.freeze(name, seconds)

    def clone(self, name: str, copy: str, behind_ns: int) -> None:
        """Starts a daemon on a copy of a host, made that long ago, which has the addresses of `copy`."""
        original, host = self.hosts[name], self.hosts[copy]
        host.settings, host.saved_state = original.settings, original.saved_state
        host.page = [each for each in original.page if each.start_ns <= self.raw_ns(name) - behind_ns]
        host.clocks.set_raw(self.now_ns, self.raw_ns(name) - behind_ns)
        self.start(copy)

    def path(self, src: str, dst: str, network: int = 0) -> PathFault:
        src_ip, dst_ip = (self.hosts[name].addresses[network].ip for name in (src, dst))
        return self.network.faults[src_ip, dst_ip]

    def split(self, side: Iterable[str], loss: float = 1.0) -> None:
        """Cuts these hosts off from the rest, both ways and on every network. A loss of 0 heals that."""
        inside = set(side)
        for one, other in itertools.permutations(self.hosts, 2):
            for network in range(len(self.hosts[one].ips)) if (one in inside) != (other in inside) else ():
                self.path(one, other, network).loss = loss

    def congest(self, name: str, load: float) -> None:
        self.network.loads[self.hosts[name].addresses[0].ip] = load

    def ask(self, name: str, query: Query | Command, seconds: float = 3) -> Answer | None:
        """Repeats a query until it is answered, as the daemon does."""
        for _ in range(round(seconds * 10)):
            self.hosts[name].node.ask(self.raw_ns(name), query)
            self._act(self.hosts[name])
            self.run(0.1)
            if (answer := self._answers.pop(query.id, None)) and answer.outcome != "pending":
                return answer
        return None

    def at(self, true_ns: int, event: Callable[[], None]) -> None:
        heapq.heappush(self._events, (true_ns, next(self._order), event))

    def _sample(self) -> None:
        readings = {name: host.read(self.now_ns) for name, host in self.hosts.items()}
        self.record.rows.append((self.now_s, readings))
        self.at(self.now_ns + _SAMPLE_NS, self._sample)

    def _probe(self, step_ns: int) -> None:
        if self.now_ns - self._probed_ns >= step_ns:
            self._probed_ns = self.now_ns
            for daemon in filter(None, (host.daemon for host in self.hosts.values())):
                daemon.prober.skip_to(daemon.frozen_until_ns)
                if daemon.thread_alive:
                    daemon.prober.run(self.now_ns, self._carry_probes)

    def _raise_alarms(self) -> None:
        self._probe(0)
        for host in self.hosts.values():
            daemon = host.daemon
            if daemon and self.now_ns >= daemon.frozen_until_ns and daemon.prober.take_alarm(self.now_ns):
                daemon.node.alarm(host.clocks.raw_at(self.now_ns))
                self._act(host)
        self.at(self.now_ns + _ALARM_STEP_NS, self._raise_alarms)

    def _carry(self, local: str, remote: str, sent_ns: int, size: int, flow: int = 0) -> int:
        """When a packet arrives; -1 if it is lost, or if either address is nobody's."""
        src, dst = self.ports.get(local), self.ports.get(remote)
        return self.network.carry_one(src[1], dst[1], sent_ns, size, flow) if src and dst else -1

    def _connect_tcp(self, daemon: Daemon, probe: TcpProbe) -> None:
        local, remote = probe.route.local, probe.route.remote
        flow = 1 + probe.number % FLOWS  # each has a port of its own
        if (there_ns := self._carry(local, remote, self.now_ns, _SYN_BYTES, flow)) < 0:
            return
        peer = self.ports[remote][0]
        is_dropped = peer.tcp_firewall == "drop" or not (peer.is_on or peer.tcp_firewall)
        if there_ns < peer.paused_until_ns or is_dropped:
            return
        if (back_ns := self._carry(remote, local, there_ns, _SYN_BYTES, flow)) >= 0:
            is_open = peer.daemon and not peer.tcp_firewall
            result = TcpResult.OPENED if is_open else TcpResult.REFUSED
            daemon.tcp_results.append((back_ns, probe.number, result))

    def _carry_probes(self, route: Route, sent_ns: Ints, probes: Ints, flows: Ints | int) -> None:
        src, dst = self.ports.get(route.local), self.ports.get(route.remote)
        if src and dst and (daemon := dst[0].daemon) and daemon.thread_alive:
            arrive_ns = self.network.carry(src[1], dst[1], sent_ns, PROBE.itemsize, flows, probes=True)
            arrived = arrive_ns > daemon.frozen_until_ns
            daemon.prober.arrive(
                route.local, arrive_ns[arrived], probes[arrived], is_expected=isinstance(flows, int)
            )

    def _tick(self, host: SimulatedHost, daemon: Daemon) -> None:
        if host.daemon is not daemon or daemon.tick_ns != self.now_ns:
            return
        if self.now_ns >= daemon.frozen_until_ns:
            self._probe(_PROBE_STEP_NS)
            raw_ns = host.clocks.raw_at(self.now_ns)
            daemon.node.agent.role.note(raw_ns, host.reference_error_ns, host.leap)
            results = [(probe, result) for at_ns, probe, result in daemon.tcp_results if at_ns <= self.now_ns]
            daemon.tcp_results = [each for each in daemon.tcp_results if each[0] > self.now_ns]
            daemon.node.tick(raw_ns, daemon.prober.drain(self.now_ns), results)
        self._act(host)

    def _deliver(self, route: Route, datagram: bytes) -> None:
        if (
            route.remote not in self.ports
            or self.now_ns < (host := self.ports[route.remote][0]).paused_until_ns
        ):
            return
        if host.daemon and self.now_ns < host.daemon.frozen_until_ns:
            self.at(host.daemon.frozen_until_ns, functools.partial(self._deliver, route, datagram))
        elif host.daemon:
            reverse = Route(route.remote, route.local, PORT)
            host.node.receive(host.clocks.raw_at(self.now_ns), reverse, datagram)
            self._act(host)

    def _send(self, daemon: Daemon, send: Send) -> None:
        route, src, dst = send.route, self.ports.get(send.route.local), self.ports.get(send.route.remote)
        if (
            send.ttl
            and src
            and dst
            and (router := self.network.expire(src[1], dst[1], send.flow, send.ttl)) is not None
        ):
            daemon.prober.hops += [Hop(send.flow, route.remote, router)] * bool(router)
            return
        size = MTU if send.fills_mtu else len(send.datagram)
        if (arrive_ns := self._carry(route.local, route.remote, self.now_ns, size, send.flow)) >= 0:
            self.at(arrive_ns, functools.partial(self._deliver, route, send.datagram))

    def _finish(
        self, host: SimulatedHost, daemon: Daemon, finish: Callable[[int, object], None], result: object
    ) -> None:
        if host.daemon is daemon:
            finish(host.clocks.raw_at(self.now_ns), result)
            self._act(host)

    def _act(self, host: SimulatedHost) -> None:
        daemon = host.daemon
        assert daemon
        for action in daemon.node.take_actions():
            match action:
                case Send():
                    self._send(daemon, action)
                case TcpProbe():
                    self._connect_tcp(daemon, action)
                case QueueTrains() if action.flow != EVERY_FLOW or self._has_flows:
                    daemon.prober.feed(action)
                case EndStream(stream):
                    daemon.prober.end(stream)
                case Publish(segment):
                    host.page = [*host.page[-7:], segment]
                case Compute(work, finish):
                    self.at(
                        self.now_ns + self.setup.compute_ns,
                        functools.partial(self._finish, host, daemon, finish, work()),
                    )
                case Answer():
                    self._answers[action.id] = action
        if daemon.tick_ns <= self.now_ns or daemon.node.next_tick_ns < daemon.due_ns:
            daemon.due_ns = daemon.node.next_tick_ns
            wait_ns = min(max(daemon.due_ns - host.clocks.raw_at(self.now_ns), 1), SECOND // 2)
            daemon.tick_ns = max(self.now_ns + wait_ns, daemon.frozen_until_ns)
            self.at(daemon.tick_ns, functools.partial(self._tick, host, daemon))
