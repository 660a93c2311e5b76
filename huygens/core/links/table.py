"""The set of a host's links: which exist, and which records and messages belong to which."""

from collections.abc import Callable
from statistics import median_low

from huygens._units import SECOND
from huygens.core import _native
from huygens.core.clock.following import Gap
from huygens.core.detector.delay import Baseline
from huygens.core.links.link import Link, LinkKey, LocalHost
from huygens.core.links.plan import LinkPlan, Reached
from huygens.core.links.tuning import LINKS
from huygens.core.probing.sender import EndStream, QueueTrains
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import (
    MAX_INCONSISTENT,
    ClockState,
    Goodbye,
    Member,
    MtuProbe,
    Name,
    Network,
    Silence,
    Stamps,
    encode,
    host_id,
)
from huygens.core.protocol.transport import Transport
from huygens.core.protocol.tuning import PROTOCOL
from huygens.core.protocol.wire import Reject
from huygens.core.settings import Settings

MAX_LINKS = 256  # the probe thread's limit
_MAX_PATH_BYTES = 48_000  # what is left of a message once every edge is in it

Baselines = tuple[tuple[Name, Network, Baseline], ...]


class LinkTable:
    def __init__(
        self,
        transport: Transport,
        settings: Settings,
        emit: Callable[[QueueTrains | EndStream], None],
        baselines: Baselines,
        reached: Reached,
    ) -> None:
        self.plan = LinkPlan(settings, reached)
        self.all: dict[LinkKey, Link] = {}
        self._remembered = {(name, network): baseline for name, network, baseline in baselines}
        self._transport, self._settings, self._emit = transport, settings, emit
        self._wanted: dict[LinkKey, Route] = {}
        self._streams, self._id = 0, host_id(settings.name)

    @property
    def established(self) -> list[Link]:
        """All but the tentative ones."""
        return [link for link in self.all.values() if not link.is_tentative]

    def baselines(self) -> Baselines:
        plan = self.plan
        known = {
            key: each
            for key, each in self._remembered.items()
            if key in plan.routes or not plan.addresses.primary
        }
        known |= {
            key: link.health.delay.baseline for key, link in self.all.items() if link.health.delay.baseline
        }
        return tuple((*key, baseline) for key, baseline in known.items())

    def drop_all(self) -> None:
        self.plan.assign(())
        for link in self.all.values():
            self._end_streams(link)
        self.all.clear()

    def follow_addresses(self, now_ns: int, own: LocalHost) -> None:
        """Call when this host's have changed. Peers must hear of a new one before they miss the old."""
        self.plan.assign()
        for link in self.all.values():
            if route := self.plan.addresses.moved(link.network, link.route):
                link.route = route
                self.exchange_with(now_ns, own, link)

    def demand(
        self, now_ns: int, own: LocalHost, key: LinkKey, route: Route, member: Member | None
    ) -> Link | None:
        """Probes a host for a minute more. None if too many are probed on demand already."""
        link = self.all.get(key)
        if not link and len(self.all.keys() - self.plan.routes.keys()) < LINKS.max_on_demand:
            if link := self._create(now_ns, key, route):
                self.plan.classify(link, member)
                link.keep_until(now_ns + LINKS.on_demand_ns)
                self.exchange_with(now_ns, own, link)
        elif link and key not in self._wanted:
            link.keep_until(now_ns + LINKS.on_demand_ns)
        return link

    def _create(self, now_ns: int, key: LinkKey, route: Route, *, is_secondary: bool = False) -> Link | None:
        if len(self.all) >= MAX_LINKS:
            return None
        self._streams += 1
        baseline = self._remembered.pop(key, None)
        link = self.all[key] = Link(now_ns, key, route, self._streams, self._settings, baseline)
        if is_secondary or self.plan.is_secondary(key[1]):
            link.stride = LINKS.max_stride
        return link

    def _update(self, now_ns: int) -> None:
        self._wanted = self.plan.wanted(now_ns, self.all)
        for key, route in self._wanted.items():
            if link := self.all.get(key) or self._create(now_ns, key, route):
                link.keep_until(now_ns + LINKS.linger_ns)
                link.reroute(now_ns, route)
        for key, link in list(self.all.items()):
            self.plan.classify(link)
            if not link.is_wanted(now_ns):
                self._end_streams(self.all.pop(key))
                self.plan.note_ended(key)
        if secondary := [link for link in self.established if link.is_secondary]:
            stride = self.plan.secondary_stride(sum(not link.is_slowed(now_ns) for link in secondary))
            for link in secondary:
                link.stride = stride

    def exchange(self, now_ns: int, own: LocalHost) -> None:
        """Brings the set up to date, and sends every peer its stamps."""
        self._update(now_ns)
        for link in filter(Link.take_turn, self.all.values()):
            self.exchange_with(now_ns, own, link)
            if not link.health.state.silence and (number := link.health.mtu.take_due()):
                self._transport.send_padded(
                    link.route,
                    MtuProbe(own.name, link.network, number),
                    link.health.mtu.flow_of(number) if link.has_flows else None,
                )

    def exchange_with(self, now_ns: int, own: LocalHost, link: Link) -> None:
        self._transport.send(now_ns, link.route, link.stamps(now_ns, own), PROTOCOL.quiet_ns)
        self._queue_trains(now_ns, link)

    def _queue_trains(self, now_ns: int, link: Link) -> None:
        if link.peer and not link.departed and (session := self._transport.session_to(link.route)):
            sender = link.probes.sender
            batches = [sender.supply.top_up(session, link.pace(now_ns, session), sender.buffer.next)]
            if link.has_flows and not link.is_slowed(now_ns):
                batches.append(link.flows.sender.queue_trains(session, link.stride))
            for batch in filter(None, batches):
                batch.dscp = self._settings.dscps.get(link.network, 0)
                self._emit(batch)

    def _end_streams(self, link: Link) -> None:
        self._emit(link.probes.sender.supply.end())
        self._emit(link.flows.sender.supply.end())

    def receive(self, now_ns: int, own_epoch: int, route: Route, stamps: Stamps) -> Link | None:
        """Returns the link if its peer is new or has moved, and so should have our stamps at once."""
        key = stamps.name, stamps.network
        if stamps.to not in (0, self._id) or stamps.name == self._settings.name:
            return None
        if not (link := self.all.get(key)) and stamps.wanted_ns > SECOND:
            link = self._create(now_ns, key, route, is_secondary=stamps.stride > 1)
        if not link or not link.accepts(now_ns, route, stamps):
            return None
        is_new = not link.peer or link.peer.instance != stamps.instance or route != link.route
        resumed = not link.is_live(now_ns)
        link.receive(now_ns, route, stamps, own_epoch)
        if is_new:
            return link
        session = self._transport.session_to(route)
        if resumed or (session and not link.probes.sender.supply.is_set(session, link.pace(now_ns, session))):
            self._queue_trains(now_ns, link)
        return None

    def take_deferred(self, now_ns: int) -> list[tuple[Route, Stamps]]:
        """What came from a peer's new address while its old one still worked, and can now be received."""
        return list(filter(None, (link.take_deferred(now_ns) for link in self.all.values())))

    def receive_mtu_probe(self, probe: MtuProbe) -> None:
        if link := self.all.get((probe.name, probe.network)):
            link.health.mtu.received = probe.number

    def mark_stopped(self, goodbye: Goodbye) -> None:
        for link in self.all.values():
            if link.name == goodbye.name and link.peer and link.peer.instance == goodbye.instance:
                link.mark_stopped()
                self._end_streams(link)

    def take_departures(self, streams: dict[int, _native.Departures]) -> None:
        for link in self.all.values():
            if departures := streams.get(link.probes.sender.stream):
                link.probes.sender.note_departures(departures)
            if departures := streams.get(link.flows.sender.stream):
                link.flows.sender.note_departures(departures)

    def take_arrivals(self, now_ns: int, groups: dict[int, _native.Arrivals], rounds: int) -> None:
        # Of two peers that have had one address, the one that was heard there last has it now.
        links = sorted(self.all.values(), key=lambda link: link.heard_ns if link.peer else 0)
        by_route, rejections = {link.route: link for link in links}, self._transport.rejections
        for group, arrivals in groups.items():
            number, are_flows = divmod(group, 2)
            if not (session := self._transport.session_numbered(number)):
                rejections.add(Reject.UNKNOWN_SESSION, len(arrivals) // _native.ARRIVAL_SIZE)
                continue
            arrivals, forged = session.keep_authentic(arrivals)
            if forged:
                rejections.add(Reject.BAD_TAG, forged)
            if not (link := by_route.get(session.route)):
                continue
            if are_flows:
                link.flows.arrive(now_ns, arrivals)
            elif replays := link.arrive(now_ns, number, arrivals, rounds):
                rejections.add(Reject.REPLAY, replays)

    def measure(self, now_ns: int, own: ClockState | None, *, stalled: bool) -> None:
        for link in self.all.values():
            link.measure(now_ns, own, stalled=stalled)

    def contradiction_ns(self, now_ns: int) -> int:
        """How far this host's clock is off, if most of the links that can tell say that it is."""
        checks = [link.contradiction_ns(now_ns) for link in self.all.values()]
        misses = [miss_ns for miss_ns in checks if miss_ns]
        return max(misses) if len(misses) > checks.count(0) else 0

    def fit(self, now_ns: int, own: ClockState | None) -> bytes:
        """Closes a window on each link, and returns the edges to report. Secondary ones are a last resort."""
        heard = {link.name for link in self.all.values() if not link.is_secondary and link.is_live(now_ns)}
        rows = [
            link.fit(now_ns, own)
            for link in self.all.values()
            if not (link.is_secondary and link.name in heard)
        ]
        return b"".join(rows)

    def wander_ppb2_per_s(self) -> float | None:
        """This host's share of what its links show. One restless neighbour does not change it."""
        wanders = list(filter(None, (link.wander_ppb2_per_s for link in self.all.values())))
        return median_low(wanders) / 2 if wanders else None

    def gaps(self, now_ns: int, own: ClockState) -> list[Gap]:
        """Call after `fit`."""
        live = (link for link in self.all.values() if link.is_live(now_ns) and not link.is_secondary)
        return list(filter(None, (link.gap(now_ns, own) for link in live)))

    def hears_all(self, now_ns: int) -> bool:
        """Whether no neighbour is cut off. One whose kernel answers is not."""
        return all(
            link.is_live(now_ns) or link.departed or link.health.state.silence == Silence.QUIET
            for link in self.established
            if not link.is_secondary
        )

    def paths(self, now_ns: int, own: LocalHost, window_ns: int) -> bytes:
        """The inbound paths; and those toward silent peers, which may be unable to report them."""
        links = [link for link in self.established if not link.departed]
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
