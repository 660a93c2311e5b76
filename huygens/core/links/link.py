"""One neighbour on one network: the probes in both directions and what they show."""

import math
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.arrays import Ints, fast_max, fast_min
from huygens.core.detector.link_state import LinkState
from huygens.core.detector.mtu_probe import MtuProbes
from huygens.core.detector.quality import Baseline, DelayMonitor
from huygens.core.estimator.consistency import ConsistencyCheck, is_asymmetric
from huygens.core.estimator.edge import STAMP_SLACK_NS, Edge, EdgeEstimator
from huygens.core.probing.path_stats import SILENT_NS, Delays, presumed_sent
from huygens.core.probing.receiver import Receiver
from huygens.core.probing.sender import Sender
from huygens.core.probing.timestamp_buffer import pack_column, unpack_column
from huygens.core.probing.timestamp_mode import TimestampMode
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import ClockState, Line, Path, Stamps, host_id
from huygens.core.settings import Settings

_FRESH_LINE_NS = 3 * SECOND  # a host in holdover drifts, which is no fault of the path
_SLOW_AFTER_NS = 2 * SECOND
_STAMP_AGE_NS = 2 * SECOND  # clocks are compared at probes up to about this old
_RATE_SIGMAS = 4


class LocalHost(NamedTuple):
    """This host, as its neighbours see it."""

    name: str
    instance: int
    epoch: int
    clock: ClockState | None
    can_relay: bool
    nic_uncertainty_ns: int | None
    oscillator: int


def _delays_ns(sent_ns: Ints, sender: Line, arrived_ns: Ints, receiver: Line) -> Ints:
    since_sent, since_arrived = sent_ns - sender.raw_ns, arrived_ns - receiver.raw_ns
    gained = np.rint(since_arrived * receiver.rate - since_sent * sender.rate).astype(np.int64)
    return since_arrived - since_sent + gained + (receiver.ns - sender.ns)


class Link:
    def __init__(
        self,
        now_ns: int,
        name: str,
        network: str,
        route: Route,
        stream: int,
        settings: Settings,
        baseline: Baseline | None,
    ) -> None:
        self.name, self.network, self.route, self.peer_id = name, network, route, host_id(name)
        self.timestamp_mode = TimestampMode()
        self.outbound, self.inbound = Sender(stream, self.timestamp_mode), Receiver(now_ns)
        self.created_ns = self.heard_ns = now_ns
        self.wanted_until_ns = self.peer_wants_until_ns = now_ns
        self.peer: Stamps | None = None  # its latest word
        self.departed = False
        self.edge: Edge | None = None
        self.estimator = EdgeEstimator(settings)
        self.doubt = ConsistencyCheck()
        self.link_state, self.mtu_probe = LinkState(now_ns), MtuProbes(stream)
        self.delay = DelayMonitor(settings.max_drift, baseline)
        self._settings, self._heard_by = settings, route
        self._miss_ns = 0
        self._contradicted = 0, now_ns  # the peer's epoch that probes contradict, and until when to say so
        self._checked_ns: int | None = None
        self._quickest_out: tuple[int, int] | None = None  # of the last probes sent: when it left and arrived

    @property
    def timestamping(self) -> str:
        return (
            "hardware" if self.timestamp_mode.by_nics else "user" if self.outbound.user_stamps else "software"
        )

    def is_silent(self, now_ns: int) -> bool:
        return now_ns - self.heard_ns >= SILENT_NS

    def is_live(self, now_ns: int) -> bool:
        return self.peer is not None and not self.departed and not self.is_silent(now_ns)

    def is_slowed(self, now_ns: int) -> bool:
        """Whether so little is heard from the peer that it is probed only seldom."""
        return now_ns - max(self.heard_ns, self.link_state.probed_ns) > _SLOW_AFTER_NS

    def stamps(self, now_ns: int, own: LocalHost) -> Stamps:
        self._agree_on_stamps(now_ns, own)
        sent, self.outbound.unreported = pack_column(self.outbound.unreported), []
        arrived, self.inbound.unreported = pack_column(self.inbound.unreported), []
        return Stamps(
            name=own.name,
            network=self.network,
            instance=own.instance,
            epoch=own.epoch,
            wanted_ns=max(self.wanted_until_ns - now_ns, 0),
            next_sequence=self.outbound.buffer.next,
            sent=sent,
            arrived=arrived,
            user_stamps=self.outbound.user_stamps,
            clock=own.clock,
            contradicts=self._contradicted[0] if now_ns < self._contradicted[1] else 0,
            can_relay=own.can_relay,
            nic_uncertainty_ns=own.nic_uncertainty_ns if self.timestamp_mode.offered else None,
            slowed=self.is_slowed(now_ns),
            tcp_blocked=self.link_state.is_blocked,
            mtu_probe=self.mtu_probe.received,
            oscillator=own.oscillator,
        )

    def _agree_on_stamps(self, now_ns: int, own: LocalHost) -> None:
        theirs_ns = self.peer.nic_uncertainty_ns if self.peer else None
        if self.timestamp_mode.agree(now_ns, own.nic_uncertainty_ns, theirs_ns):
            # What was learnt of the path's floor and noise belongs to the other kind of stamp.
            self.estimator = EdgeEstimator(self._settings)
            self.restart()

    def arrive(self, now_ns: int, sequences: Ints, software_ns: Ints, nic_ns: Ints) -> int:
        """Takes genuine probes, and returns how many of them were replays."""
        if self.timestamp_mode.has_nic:
            self.timestamp_mode.note_arrived(nic_ns)
        return self.inbound.arrive(now_ns, sequences, nic_ns if self.timestamp_mode.by_nics else software_ns)

    def receive(self, now_ns: int, route: Route, stamps: Stamps, own_epoch: int) -> None:
        before, self.peer = self.peer, stamps
        has_moved, self.route, self._heard_by = route != self._heard_by, route, route
        self.heard_ns, self.departed = now_ns, False
        self.peer_wants_until_ns = now_ns + stamps.wanted_ns
        if before and before.instance != stamps.instance:
            self.inbound.buffer, self.mtu_probe.received = None, 0
        self.link_state.hear(now_ns)
        self.mtu_probe.acknowledge(stamps.mtu_probe)
        if stamps.slowed:
            self.mtu_probe.excuse()
        self.inbound.announce(now_ns, stamps.next_sequence)
        if self.inbound.buffer:
            self.inbound.buffer.note_sent(*unpack_column(stamps.sent))
        self.outbound.acknowledge(*unpack_column(stamps.arrived))
        # An oscillator runs on through a restart. At another address the same name may be a clone's.
        if before and (
            has_moved or (before.oscillator or before.epoch) != (stamps.oscillator or stamps.epoch)
        ):
            self.restart()
        if stamps.contradicts == own_epoch:
            self._miss_ns, self._checked_ns = max(self._miss_ns, 1), now_ns

    def restart(self) -> None:
        """One of the two oscillators may have jumped."""
        self.estimator.restart()
        self.delay.forget_clocks()
        self.outbound.discard()
        if self.inbound.buffer:
            self.inbound.buffer.discard()
        self.edge = self._checked_ns = self._quickest_out = None

    def _comparable(self, own: ClockState | None) -> ClockState | None:
        theirs = self.peer.clock if self.peer else None
        return theirs if own and theirs and own.timescale == theirs.timescale else None

    def digest(self, now_ns: int, own: ClockState | None, *, stalled: bool) -> None:
        """Turns the newly completed probes into one-way delays, and holds them against the bounds."""
        sent_ns, delivered_ns = self.outbound.buffer.take_probes()
        delays = None
        if self.inbound.buffer:
            left_ns, arrived_ns = self.inbound.buffer.take_probes()
            if own and self.peer and (theirs := self._comparable(own)) and len(sent_ns) + len(left_ns):
                inward = _delays_ns(left_ns, theirs.line, arrived_ns, own.line)
                outward = _delays_ns(sent_ns, own.line, delivered_ns, theirs.line)
                if len(outward):
                    place = outward.argmin()
                    self._quickest_out = sent_ns.item(place), delivered_ns.item(place)
                bound_ns = own.bound_ns + theirs.bound_ns
                min_ns = min(fast_min(each) for each in (inward, outward) if len(each))
                self._miss_ns = (
                    -min_ns if -min_ns > bound_ns + self._settings.max_drift * _STAMP_AGE_NS else 0
                )
                self._checked_ns = now_ns
                if self._miss_ns:
                    self._contradicted = self.peer.epoch, now_ns + SILENT_NS
                elif len(inward):
                    delays = Delays(inward, round(math.hypot(own.error_ns, theirs.error_ns)), bound_ns)
                    delays = self._narrowed(delays, arrived_ns, own.line, theirs.line)
                    self.delay.compare_clocks(now_ns, own, theirs)
            if len(sent_ns) and len(left_ns) and not self.contradiction_ns(now_ns):
                self.delay.add(now_ns, (left_ns, arrived_ns), (sent_ns, delivered_ns))
        self.inbound.close_interval(now_ns, delays, excused=stalled or self.departed)

    def _narrowed(self, delays: Delays, arrived_ns: Ints, own: Line, theirs: Line) -> Delays:
        """Hosts far from the anchor have wide bounds, but their own probes limit how far apart they are."""
        if not self._quickest_out:
            return delays
        (sent_ns, delivered_ns), drift, sigma_ns = self._quickest_out, 2 * self._settings.max_drift, 0.0
        if edge := self.edge:
            divergence = (1 + theirs.rate) * (1 + edge.slope_ppb / SECOND) / (1 + own.rate) - 1
            drift, sigma_ns = (
                drift + abs(divergence) + _RATE_SIGMAS * edge.slope_sigma_ppb / SECOND,
                edge.sigma_ns,
            )
        in_ns, out_ns = fast_min(delays.ns), theirs.at(delivered_ns) - own.at(sent_ns)
        span_ns = max(sent_ns, fast_max(arrived_ns)) - min(sent_ns, fast_min(arrived_ns))
        bound_ns = (
            max(in_ns, out_ns, 0)
            + round(drift * span_ns)
            + STAMP_SLACK_NS
            + self.timestamp_mode.uncertainty_ns
        )
        if bound_ns >= delays.bound_ns:
            return delays
        error_ns = round(math.hypot(sigma_ns, (in_ns - out_ns) / 2))
        return Delays(delays.ns, min(delays.error_ns, max(error_ns, 1)), bound_ns)

    def contradiction_ns(self, now_ns: int) -> int | None:
        """By how much a probe lately arrived before it left: 0 if none did, None if none could tell."""
        if self._checked_ns is None or now_ns - self._checked_ns > SILENT_NS:
            return None
        return self._miss_ns

    def fit(self, now_ns: int, own: ClockState | None) -> None:
        if not self.inbound.buffer or not self.peer:
            return
        pairs = self.outbound.buffer.take_pairs(), self.inbound.buffer.take_pairs()
        user_stamps = (self.outbound.user_stamps or self.peer.user_stamps) and not self.timestamp_mode.by_nics
        self.edge = self.estimator.update(
            now_ns, *pairs, self.timestamp_mode.uncertainty_ns, user_stamps=user_stamps
        )
        asymmetry_ns = self.asymmetry_ns(now_ns, own)
        if self.estimator.tracker.impossible or self.contradiction_ns(now_ns):
            self.doubt.note("impossible")
        elif asymmetry_ns is not None and own and self.edge and self.peer.clock:
            error_ns = math.hypot(self.edge.sigma_ns, own.error_ns, self.peer.clock.error_ns)
            floor_ns = self.estimator.tracker.floor_ns or 0.0
            self.doubt.note("lopsided" if is_asymmetric(asymmetry_ns, error_ns, floor_ns) else None)
        elif self.edge:
            self.doubt.note(None)

    def asymmetry_ns(self, now_ns: int, own: ClockState | None) -> int | None:
        """The outbound delay less the inbound: twice what this link alone finds between the two clocks."""
        tracker, theirs = self.estimator.tracker, self._comparable(own)
        if not (own and theirs and self.edge and (offset := tracker.at(now_ns))):
            return None
        if max(now_ns - own.line.raw_ns, now_ns + offset.ns - theirs.line.raw_ns) > _FRESH_LINE_NS:
            return None
        return 2 * (theirs.line.at(now_ns + offset.ns) - own.line.at(now_ns) + round(tracker.skew_ns))

    def inbound_path(self, now_ns: int, own: LocalHost, window_ns: int) -> Path:
        names = self.name, own.name, self.network
        return self.inbound.stats.summary(
            now_ns, window_ns, names, comparable=bool(self._comparable(own.clock))
        )

    def unanswered_path(self, now_ns: int, own: LocalHost, window_ns: int) -> Path:
        """The outbound path of a silent link, for when its receiver cannot be asked."""
        span_ns = min(now_ns - self.heard_ns, window_ns)
        unknown = None, None, None, None, None, None
        return Path(own.name, self.name, self.network, *unknown, 1.0, presumed_sent(span_ns), 0, span_ns, 0)
