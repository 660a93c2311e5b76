"""One neighbour on one network: the probes in both directions and what they show."""

import math
from typing import NamedTuple

from huygens._types import Peer
from huygens._units import SECOND
from huygens.core import _native
from huygens.core.clock.following import Gap, UsualGap
from huygens.core.detector.delay import Baseline
from huygens.core.detector.link_monitor import LinkHealth
from huygens.core.detector.loss import Gaps, LossMonitor
from huygens.core.estimator.consistency import ConsistencyCheck, is_asymmetric
from huygens.core.estimator.edge import Edge
from huygens.core.flows.link_flows import LinkFlows
from huygens.core.links.delay_meter import DelayMeter
from huygens.core.links.probe_rate import ProbeRate
from huygens.core.links.tuning import LINKS
from huygens.core.probing.path_stats import presumed_sent
from huygens.core.probing.receiver import ProbeCount
from huygens.core.probing.sender import Pace
from huygens.core.probing.streams import ProbeStreams
from huygens.core.probing.tuning import PROBING
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import EDGE_ROW, ClockState, Path, Silence, Stamps, host_id, path_id, span
from huygens.core.protocol.session import Session
from huygens.core.settings import Settings

LinkKey = tuple[str, str]  # the peer, and the network


class LocalHost(NamedTuple):
    """This host, as its neighbours see it."""

    name: str
    instance: int
    epoch: int
    clock: ClockState | None
    can_relay: bool
    nic_uncertainty_ns: int | None
    oscillator: int
    stale_clock: ClockState | None
    needs_ptp: bool


def _gap_ns(now_ns: int, offset_ns: int, own: ClockState, theirs: ClockState) -> int:
    return theirs.line.at(now_ns + offset_ns) - own.line.at(now_ns)


class Link:
    """The table sets its route, its stride and what the plan knows of it. All others only read."""

    def __init__(
        self,
        now_ns: int,
        key: LinkKey,
        route: Route,
        stream: int,
        settings: Settings,
        baseline: Baseline | None,
    ) -> None:
        (self.name, self.network), self.route, self.created_ns = key, route, now_ns
        self.peer: Stamps | None = None  # its latest message
        self.departed = self.is_across_nat = False
        self.is_tentative = False  # it may be impossible, and has never worked
        self.stride = 1  # rounds a train
        self.probes = ProbeStreams(now_ns, stream)
        self.health = LinkHealth(now_ns, stream, settings.max_drift, baseline)
        self.flows = LinkFlows(now_ns, stream, self.health)
        self._estimator = settings.method.estimator(settings.max_drift)
        self._rate, self.inbound_id = ProbeRate(now_ns), path_id(self.name, settings.name, self.network)
        self._meter, self._consistency = DelayMeter(settings.max_drift), ConsistencyCheck()
        self._edge: Edge | None = None
        self._usual_gap = UsualGap()
        self._settings, self._peer_id, self._heard_by = settings, host_id(self.name), route
        self.heard_ns = self._wanted_until_ns = self._peer_wants_until_ns = now_ns
        self._turns = stream
        self._deferred: tuple[int, Route, Stamps] | None = None
        self._contradicted = 0, now_ns  # the peer's epoch that probes contradict, and until when to say so

    @property
    def is_secondary(self) -> bool:
        return self.stride > 1

    @property
    def has_flows(self) -> bool:
        return self.peer is not None and self.peer.flows is not None

    def is_silent(self, now_ns: int, for_ns: int = PROBING.silent_ns) -> bool:
        is_sparse = self.peer is not None and self.peer.stride >= LINKS.sparse_stride
        return now_ns - self.heard_ns >= for_ns + SECOND * is_sparse

    def take_turn(self) -> bool:
        """Call in each exchange. A link with few probes takes part in every other one."""
        self._turns += 1
        return self.stride < LINKS.sparse_stride or self._turns % 2 == 0

    def is_live(self, now_ns: int) -> bool:
        return self.peer is not None and not self.departed and not self.is_silent(now_ns)

    def is_slowed(self, now_ns: int) -> bool:
        """Whether so little is heard from the peer that it is probed only seldom."""
        return now_ns - max(self.heard_ns, self.health.state.probed_ns) > LINKS.slow_after_ns

    def _is_halved(self, now_ns: int) -> bool:
        is_spared = self.peer is not None and self.peer.is_content and 2 * self.stride <= LINKS.max_stride
        return is_spared and self._rate.is_content(now_ns) and not self.health.state.silence

    def pace(self, now_ns: int, session: Session) -> Pace:
        if self.is_slowed(now_ns):
            return Pace(PROBING.silent_stride, session.flow)
        stride, mode = self.stride * (1 + self._is_halved(now_ns)), self.probes.mode
        return Pace(stride, session.flow, mode.by_nics, mode.in_ptp)

    def is_wanted(self, now_ns: int) -> bool:
        return now_ns <= max(self._wanted_until_ns, self._peer_wants_until_ns)

    def is_inconsistent(self, now_ns: int) -> bool:
        return bool(self._consistency.fault) and self.is_live(now_ns)

    def state(self, now_ns: int) -> str:
        if self.departed:
            return "stopped"
        if self.is_silent(now_ns):
            return "silent"
        if self.is_secondary:
            return "watching"
        return self._consistency.fault or ("tracking" if self._edge else "measuring")

    def keep_until(self, until_ns: int) -> None:
        self._wanted_until_ns = max(self._wanted_until_ns, until_ns)

    def reroute(self, now_ns: int, route: Route) -> None:
        """A route is kept if it works, if it is through NAT, or while a kernel answers there: a coordinator
        that was away may remember an older address."""
        is_answered = self.health.state.silence in (Silence.QUIET, Silence.STOPPED)
        if self.is_silent(now_ns) and not (self.peer and (self.is_across_nat or is_answered)):
            self.route = route

    def accepts(self, now_ns: int, route: Route, stamps: Stamps) -> bool:
        """A peer at another address has moved only if the old one is silent. Else it may be a clone."""
        if route == self.route or not self.peer or not self.is_live(now_ns):
            return True
        if stamps.instance != self.peer.instance:
            return False
        self._deferred = None if self.health.state.silence else (now_ns, route, stamps)
        return not self._deferred

    def take_deferred(self, now_ns: int) -> tuple[Route, Stamps] | None:
        if not self._deferred or not self.health.state.silence:
            return None
        (came_ns, route, stamps), self._deferred = self._deferred, None
        return (route, stamps) if now_ns - came_ns < PROBING.silent_ns else None

    def mark_stopped(self) -> None:
        self.departed, self._edge = True, None

    def restart(self, now_ns: int) -> None:
        """One of the two oscillators may have jumped."""
        self._estimator.restart()
        self._rate.restart(now_ns)
        self._meter.restart()
        self.health.delay.forget_clocks()
        self.probes.discard()
        self._edge = None

    def stamps(self, now_ns: int, own: LocalHost) -> Stamps:
        mode, sender = self.probes.mode, self.probes.sender
        nic_uncertainty_ns = None if self.is_secondary else own.nic_uncertainty_ns
        mode.note_route(now_ns, is_dead=self.health.state.is_route_dead)
        if mode.agree(now_ns, nic_uncertainty_ns, self.peer, needs_ptp=own.needs_ptp):
            # What was learnt of the path's floor and noise belongs to the other kind of stamp.
            self._estimator = self._settings.method.estimator(self._settings.max_drift)
            self.restart(now_ns)
        sent, arrived = self.probes.take_unreported()
        return Stamps(
            name=own.name,
            network=self.network,
            instance=own.instance,
            epoch=own.epoch,
            wanted_ns=max(self._wanted_until_ns - now_ns, 0),
            next_sequence=sender.buffer.next,
            sent=sent,
            arrived=arrived,
            user_stamps=sender.user_stamps,
            clock=own.clock,
            contradicts=self._contradicted[0] if now_ns < self._contradicted[1] else 0,
            can_relay=own.can_relay,
            nic_uncertainty_ns=nic_uncertainty_ns if mode.offered and not own.needs_ptp else None,
            slowed=self.is_slowed(now_ns),
            tcp_blocked=self.health.state.is_blocked,
            mtu_probe=self.health.mtu.received,
            oscillator=own.oscillator,
            send_wait_ns=span(sender.wait_ns),
            to=self._peer_id,
            tcp_works=self.health.state.tcp_works,
            stride=self.stride,
            flows=self.flows.stamps(self.stride),
            stale_clock=own.stale_clock,
            is_content=self._rate.is_content(now_ns),
            is_halved=self._is_halved(now_ns),
            ptp_uncertainty_ns=nic_uncertainty_ns if mode.offered and own.needs_ptp else None,
        )

    def receive(self, now_ns: int, route: Route, stamps: Stamps, own_epoch: int) -> None:
        before, self.peer = self.peer, stamps
        has_moved, self.route, self._heard_by = route != self._heard_by, route, route
        self.heard_ns, self._peer_wants_until_ns, self.departed = now_ns, now_ns + stamps.wanted_ns, False
        has_restarted = before is not None and before.instance != stamps.instance
        self.health.receive(now_ns, stamps, has_restarted=has_restarted)
        self.probes.receive(now_ns, stamps, has_restarted=has_restarted)
        self.is_tentative = False
        if has_restarted:
            self.flows.receiver = None
        if stamps.flows:
            self.flows.announce(now_ns, stamps.flows)
        # An oscillator runs on through a restart. At another address the same name may be a clone's.
        if before and (
            has_moved or (before.oscillator or before.epoch) != (stamps.oscillator or stamps.epoch)
        ):
            self.restart(now_ns)
        if stamps.contradicts == own_epoch:
            self._meter.note_contradiction(now_ns)

    def arrive(self, now_ns: int, session: int, arrivals: _native.Arrivals, rounds: int) -> int:
        """Takes authenticated probes, and returns how many of them were replays."""
        replays, has_gaps, round_number = self.probes.receiver.arrive(now_ns, arrivals)
        if round_number is not None:
            self.health.state.note_probe(now_ns, session, round_number, rounds)
        if has_gaps:
            self._rate.note_trouble(now_ns)
        return replays

    def _comparable(self, own: ClockState | None) -> ClockState | None:
        theirs = self.peer.clock if self.peer else None
        return theirs if own and theirs and own.timescale == theirs.timescale else None

    def measure(self, now_ns: int, own: ClockState | None, *, stalled: bool) -> None:
        """Turns the newly completed probes into delays and losses."""
        (outward, inward), delays, gaps = self.probes.take_probes(), None, Gaps()
        if own and self.peer and (theirs := self._comparable(own)) and (outward or inward):
            if inbound := self._meter.measure(now_ns, outward, inward, own, theirs):
                uncertainty_ns = self.probes.mode.uncertainty_ns
                delays = self._meter.narrowed(inbound, own.line, theirs.line, self._edge, uncertainty_ns)
                self.health.delay.compare_clocks(now_ns, own, theirs)
            elif self.contradiction_ns(now_ns):
                self._contradicted = self.peer.epoch, now_ns + PROBING.silent_ns
        if outward and inward and self.peer and not self.contradiction_ns(now_ns):
            waits_ns = self.peer.send_wait_ns, self.probes.sender.wait_ns
            gaps = self.health.delay.add(now_ns, inward, outward, waits_ns)
        excused = stalled or self.departed or self.probes.mode.is_leaving_ptp(now_ns)
        if count := self.probes.receiver.close_interval(now_ns, delays, excused=excused):
            self.count(now_ns, count, gaps)

    def count(self, now_ns: int, count: ProbeCount, gaps: Gaps) -> None:
        """Takes one interval's inbound probes."""
        self.health.loss.add(count, gaps)
        if (
            self.probes.mode.in_ptp
            and self.health.loss.is_high
            and not self.health.loss.is_explained_by_queue
        ):
            # A switch may police PTP. Any other loss will show again on plain probes.
            self.probes.mode.note_ptp_lost(now_ns)
            self.health.loss = LossMonitor()
        if count.lost or self.health.delay.is_queued:
            self._rate.note_trouble(now_ns)

    def contradiction_ns(self, now_ns: int) -> int | None:
        return self._meter.contradiction_ns(now_ns)

    def fit(self, now_ns: int, own: ClockState | None) -> bytes:
        """Closes a window, and returns the edge to report, if there is one."""
        sender, inbound, mode = self.probes.sender, self.probes.receiver.buffer, self.probes.mode
        if not self.peer or self.departed or not inbound:
            return b""
        user_stamps = (sender.user_stamps or self.peer.user_stamps) and not mode.by_nics
        found = self._estimator.update(now_ns, sender.buffer, inbound, mode.uncertainty_ns, user_stamps)
        edge = self._edge = Edge._make(found) if found else None
        self._rate.note_fit(now_ns, self._estimator, edge)
        if own and edge and (theirs := self._comparable(own)):
            self._usual_gap.add(_gap_ns(now_ns, edge.offset_ns, own, theirs), own, theirs)
        self._check_consistency(now_ns, own)
        return EDGE_ROW.pack(self._peer_id, self.peer.epoch, *edge) if edge else b""

    def _check_consistency(self, now_ns: int, own: ClockState | None) -> None:
        edge, theirs = self._edge, self._comparable(own)
        if self._estimator.is_impossible or self.contradiction_ns(now_ns):
            self._consistency.note("impossible")
        elif own and theirs and edge and (asymmetry_ns := self._asymmetry_ns(now_ns, own)) is not None:
            error_ns = math.hypot(edge.sigma_ns, own.error_ns, theirs.error_ns)
            is_uneven = is_asymmetric(asymmetry_ns, error_ns, self._estimator.floor_ns or 0.0)
            self._consistency.note("lopsided" if is_uneven else None)
        elif edge:
            self._consistency.note(None)

    @property
    def wander_ppb2_per_s(self) -> float | None:
        """Of the two oscillators together."""
        return self._estimator.wander_ppb2_per_s if self._edge else None

    def gap(self, now_ns: int, own: ClockState) -> Gap | None:
        """As of a `fit` at this instant, and less the link's asymmetry."""
        theirs, edge = self.peer and (self.peer.clock or self.peer.stale_clock), self._edge
        if (
            not theirs
            or theirs.timescale != own.timescale
            or not edge
            or self._consistency.fault == "impossible"
        ):
            return None
        if (usual_ns := self._usual_gap.ns()) is None or self.contradiction_ns(now_ns):
            return None
        rate = (1 + theirs.line.rate) * (1 + edge.slope_ppb / SECOND) - 1 - own.line.rate
        return Gap(_gap_ns(now_ns, edge.offset_ns, own, theirs) - usual_ns, rate * SECOND, edge.sigma_ns)

    def _asymmetry_ns(self, now_ns: int, own: ClockState | None) -> int | None:
        """The outbound delay less the inbound: twice what this link alone finds between the two clocks."""
        offset_ns, theirs = self._estimator.offset_at(now_ns), self._comparable(own)
        if not (own and theirs and self._edge) or offset_ns is None:
            return None
        if max(now_ns - own.line.raw_ns, now_ns + offset_ns - theirs.line.raw_ns) > LINKS.fresh_line_ns:
            return None
        return 2 * (_gap_ns(now_ns, offset_ns, own, theirs) + round(self._estimator.skew_ns))

    def describe(self, now_ns: int, own: LocalHost, window_ns: int) -> Peer:
        floor_ns = self._estimator.floor_ns
        return Peer(
            name=self.name,
            network=self.network,
            address=str(self.route),
            state=self.state(now_ns),
            asymmetry_ns=self._asymmetry_ns(now_ns, own.clock),
            floor_ns=None if floor_ns is None else round(floor_ns),
            purity=self._estimator.purity if self._edge else None,
            inbound=None if self.departed else self.inbound_path(now_ns, own, window_ns).as_delay(),
            timestamping=self.probes.timestamping,
            across_nat=self.is_across_nat,
        )

    def inbound_path(self, now_ns: int, own: LocalHost, window_ns: int) -> Path:
        names, comparable = (self.name, own.name, self.network), bool(self._comparable(own.clock))
        return self.probes.receiver.stats.summary(now_ns, window_ns, names, comparable=comparable)

    def unanswered_path(self, now_ns: int, own: LocalHost, window_ns: int) -> Path:
        """The outbound path of a silent link, for when its receiver cannot be asked."""
        span_ns = min(now_ns - self.heard_ns, window_ns)
        unknown = None, None, None, None, None, None
        return Path(
            own.name,
            self.name,
            self.network,
            *unknown,
            1.0,
            presumed_sent(span_ns, self.stride),
            0,
            span_ns,
            0,
        )
