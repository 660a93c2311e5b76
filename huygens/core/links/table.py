"""The set of a host's links: which exist, and which records and messages belong to which."""

import ipaddress
from collections.abc import Callable

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Ints
from huygens.core.detector.delay import Baseline
from huygens.core.links.link import Link, LinkKey, LocalHost
from huygens.core.links.tuning import LINKS
from huygens.core.probing.records import Arrivals, Departures
from huygens.core.probing.sender import EndStream, QueueTrains
from huygens.core.protocol.address import LocalAddress, Route, is_link_local, is_loopback
from huygens.core.protocol.messages import (
    EDGE,
    MAX_INCONSISTENT,
    ClockState,
    Goodbye,
    Member,
    MtuProbe,
    Name,
    Network,
    Stamps,
    encode,
)
from huygens.core.protocol.session import Session
from huygens.core.protocol.transport import Transport
from huygens.core.protocol.wire import TAG_BYTES, Reject
from huygens.core.settings import Settings

MAX_LINKS = 256  # the probe thread's limit
_MAX_PATH_BYTES = 48_000  # what is left of a message once every edge is in it

Baselines = tuple[tuple[Name, Network, Baseline], ...]


def _is_address(ip: str) -> bool:
    try:
        return str(ipaddress.ip_address(ip)) == ip
    except ValueError:
        return False


class LinkTable:
    def __init__(
        self,
        transport: Transport,
        settings: Settings,
        emit: Callable[[QueueTrains | EndStream], None],
        baselines: Baselines,
    ) -> None:
        self._remembered = {(name, network): baseline for name, network, baseline in baselines}
        self.addresses: tuple[LocalAddress, ...] = ()
        self.all: dict[LinkKey, Link] = {}
        self._transport, self._settings, self._emit = transport, settings, emit
        self.neighbours: tuple[Member, ...] = ()
        self._assigned: dict[LinkKey, Route] = {}
        self._streams = 0

    def baselines(self) -> Baselines:
        known = {
            key: each for key, each in self._remembered.items() if key in self._assigned or not self.addresses
        }
        known |= {
            key: link.health.delay.baseline for key, link in self.all.items() if link.health.delay.baseline
        }
        return tuple((*key, baseline) for key, baseline in known.items())

    def routes_to(self, member: Member) -> dict[str, Route]:
        """One route for each network that we share. Both ends choose alike: IPv4 first, loopback last."""
        routes: dict[str, Route] = {}
        for ours in self.addresses:
            if ours.network in routes:
                continue
            choices = [
                Route(local.ip, ip, member.port, local.interface)
                for local in self.addresses
                for network, ip in member.addresses
                if local.network == network == ours.network
                and (":" in ip, is_link_local(ip), is_loopback(ip))
                == (":" in local.ip, is_link_local(local.ip), is_loopback(local.ip))
                and _is_address(ip)
            ]
            if choices:
                routes[ours.network] = min(choices, key=lambda to: (is_loopback(to.remote), ":" in to.remote))
        return routes

    def assign(self, neighbours: tuple[Member, ...] | None = None) -> None:
        """Takes new neighbours, or finds the same ones from new addresses of ours."""
        if neighbours is not None:
            self.neighbours = neighbours
        self._assigned = {
            (member.name, network): route
            for member in self.neighbours
            for network, route in self.routes_to(member).items()
        }

    def drop_all(self) -> None:
        self.assign(())
        for link in self.all.values():
            self._emit(link.probes.sender.end())
        self.all.clear()

    def unreachable(self) -> list[str]:
        if not self.addresses:  # neighbours may be remembered before any is found
            return []
        reached = {name for name, _ in self._assigned}
        return [member.name for member in self.neighbours if member.name not in reached]

    def demand(self, now_ns: int, own: LocalHost, name: str, network: str, route: Route) -> Link | None:
        """Probes a host for a minute more. None if too many are probed on demand already."""
        link = self.all.get((name, network))
        if not link and len(self.all.keys() - self._assigned.keys()) < LINKS.max_on_demand:
            link = self._create(now_ns, name, network, route)
            if link:
                link.keep_until(now_ns + LINKS.on_demand_ns)
                self.exchange_with(now_ns, own, link)
        elif link and (name, network) not in self._assigned:
            link.keep_until(now_ns + LINKS.on_demand_ns)
        return link

    def _create(self, now_ns: int, name: str, network: str, route: Route) -> Link | None:
        if len(self.all) >= MAX_LINKS:
            return None
        self._streams += 1
        baseline = self._remembered.pop((name, network), None)
        self.all[name, network] = Link(
            now_ns, (name, network), route, self._streams, self._settings, baseline
        )
        return self.all[name, network]

    def exchange(self, now_ns: int, own: LocalHost) -> None:
        """Brings the set up to date, and sends every peer its stamps."""
        for key, route in self._assigned.items():
            if link := self.all.get(key) or self._create(now_ns, *key, route):
                link.keep_until(now_ns + LINKS.linger_ns)
                link.reroute(now_ns, route)
        for key, link in list(self.all.items()):
            if not link.is_wanted(now_ns):
                self._emit(self.all.pop(key).probes.sender.end())
            else:
                self.exchange_with(now_ns, own, link)
                if not link.health.state.silence and (number := link.health.mtu.take_due()):
                    self._transport.send_padded(link.route, MtuProbe(own.name, link.network, number))

    def exchange_with(self, now_ns: int, own: LocalHost, link: Link) -> None:
        self._transport.send(now_ns, link.route, link.stamps(now_ns, own))
        self._queue_trains(now_ns, link)

    def _queue_trains(self, now_ns: int, link: Link) -> None:
        if link.peer and not link.departed and (session := self._transport.session_to(link.route)):
            self._emit(link.probes.sender.queue_trains(session, silent=link.is_slowed(now_ns)))

    def receive(self, now_ns: int, own_epoch: int, route: Route, stamps: Stamps) -> Link | None:
        """Returns the link if its peer is new, and so should have our stamps at once."""
        link = self.all.get((stamps.name, stamps.network))
        if not link and stamps.wanted_ns > SECOND and stamps.name != self._settings.name:
            link = self._create(now_ns, stamps.name, stamps.network, route)
        if not link or (route != link.route and link.is_live(now_ns)):
            return None
        is_new = not link.peer or link.peer.instance != stamps.instance
        resumed = not link.is_live(now_ns)
        link.receive(now_ns, route, stamps, own_epoch)
        if is_new:
            return link
        session = self._transport.session_to(route)
        if resumed or (session and not link.probes.sender.uses(session)):
            self._queue_trains(now_ns, link)
        return None

    def receive_mtu_probe(self, probe: MtuProbe) -> None:
        if link := self.all.get((probe.name, probe.network)):
            link.health.mtu.received = probe.number

    def mark_stopped(self, goodbye: Goodbye) -> None:
        for link in self.all.values():
            if link.name == goodbye.name and link.peer and link.peer.instance == goodbye.instance:
                link.mark_stopped()
                self._emit(link.probes.sender.end())

    def take_departures(self, streams: dict[int, Departures]) -> None:
        for link in self.all.values():
            if departures := streams.get(link.probes.sender.buffer.stream):
                link.probes.sender.note_departures(departures)

    def take_arrivals(self, now_ns: int, arrivals: Arrivals, rounds: int) -> None:
        by_route, rejections = {link.route: link for link in self.all.values()}, self._transport.rejections
        for session, rows in self._authentic(arrivals):
            if len(sequences := arrivals.sequences[rows]) and (link := by_route.get(session.route)):
                heard = link.probes.receiver.heard
                replays = link.probes.arrive(
                    now_ns, sequences, arrivals.software_ns[rows], arrivals.nic_ns[rows]
                )
                rejections.add(Reject.REPLAY, replays)
                if link.probes.receiver.heard > heard:
                    collected = arrivals.rounds[rows].item(sequences.argmax())
                    link.health.state.note_probe(now_ns, session.number, collected, rounds)

    def _authentic(self, arrivals: Arrivals) -> list[tuple[Session, slice | Ints]]:
        """Each session, with the rows of the probes that its peer made."""
        sequences, tags = arrivals.sequences.tolist(), arrivals.tags.tobytes()
        rejections = self._transport.rejections
        found: list[tuple[Session, slice | Ints]] = []
        for number, rows in arrivals.sessions:
            if not (session := self._transport.session_numbered(number)):
                rejections.add(Reject.UNKNOWN_SESSION, rows.stop - rows.start)
            elif forged := session.find_forged(
                sequences[rows], tags[rows.start * TAG_BYTES : rows.stop * TAG_BYTES]
            ):
                rejections.add(Reject.BAD_TAG, len(forged))
                found.append((session, np.delete(np.arange(rows.start, rows.stop), forged)))
            else:
                found.append((session, rows))
        return found

    def contradiction_ns(self, now_ns: int) -> int:
        """How far this host's clock is off, if most of the links that can tell say that it is."""
        checks = [link.contradiction_ns(now_ns) for link in self.all.values()]
        misses = [miss_ns for miss_ns in checks if miss_ns]
        return max(misses) if len(misses) > checks.count(0) else 0

    def fit(self, now_ns: int, own: ClockState | None) -> bytes:
        """Closes a window on every link, and returns the edges to report."""
        rows = [link.fit(now_ns, own) for link in self.all.values()]
        return np.array(list(filter(None, rows)), EDGE).tobytes()

    def paths(self, now_ns: int, own: LocalHost, window_ns: int) -> bytes:
        """The inbound paths; and those toward silent peers, which may be unable to report them."""
        links = [link for link in self.all.values() if not link.departed]
        paths = [link.inbound_path(now_ns, own, window_ns) for link in links]
        paths += [link.unanswered_path(now_ns, own, window_ns) for link in links if link.is_silent(now_ns)]
        paths = [path for path in paths if path.sent]
        while len(data := encode(paths)) > _MAX_PATH_BYTES:
            del paths[len(paths) * 3 // 4 :]
        return data

    def inconsistent(self, now_ns: int) -> tuple[str, ...]:
        names = (link.name for link in self.all.values() if link.is_inconsistent(now_ns))
        return tuple(dict.fromkeys(names))[:MAX_INCONSISTENT]

    def relays(self, now_ns: int) -> list[Route]:
        return [
            link.route
            for link in self.all.values()
            if link.is_live(now_ns) and link.peer and link.peer.can_relay
        ]
