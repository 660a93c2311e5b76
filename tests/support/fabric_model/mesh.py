"""Gives the model's messages to a real coordinator's fabric code, and notes the incidents that it opens."""

import time
from typing import NamedTuple

import numpy as np

from huygens._units import SECOND
from huygens.core.cluster.membership import Membership
from huygens.core.fabric.monitor import FabricMonitor
from huygens.core.incidents.fabric_incidents import FabricIncidents
from huygens.core.incidents.lifecycle import Lifecycle
from huygens.core.incidents.log import IncidentLog
from huygens.core.protocol.address import DEFAULT_NETWORK, Route
from huygens.core.protocol.messages import Incident, Member, Report
from huygens.core.settings import Settings
from support.fabric_model.receivers import Receivers
from support.fabric_model.traffic import Background, Traffic
from support.fabric_model.wiring import INSTANCE, Wiring

_ROUTE = Route("10.0.0.1", "10.0.0.2", 4890)
_LEAD_S = 2  # the model sends probes ahead of the reports, by less than this


class Opened(NamedTuple):
    at_s: int
    incident: Incident


class Leader:
    """It sees only messages."""

    def __init__(self, names):
        self.now_s, self.opened, self.log = 0, [], IncidentLog(None, self._note)
        self._members = [
            Member(name, "boot", 4890, ((DEFAULT_NETWORK, f"10.1.{number >> 8}.{number & 255}"),))
            for number, name in enumerate(names)
        ]
        self._membership = Membership(0, (), Settings(names[0], "boot", 4890, (names[0],)))
        self.log.begin_term(names[0], 1)
        self.monitor = FabricMonitor(self._membership)
        self._lifecycle = Lifecycle(0, self.log, self._membership, lambda now_ns: max(now_ns, 0))
        self._incidents = FabricIncidents(self.monitor, self._lifecycle)
        for host in range(len(names)):
            self.take_report(host, b"", b"")

    def _note(self, incident):
        if incident.opened == incident.serial:
            self.opened.append(Opened(self.now_s, incident))

    def take_report(self, host, calm_flows, flows):
        now_ns = self.now_s * SECOND
        clock = None, None, True, 0, None, b"", b"", 0
        report = Report(self._members[host], INSTANCE, 1, now_ns, *clock, calm_flows=calm_flows, flows=flows)
        self._membership.admit(now_ns, _ROUTE, report)

    def step(self):
        """Returns the CPU seconds that it took."""
        now_ns, before_s = self.now_s * SECOND, time.process_time()
        self.monitor.step(now_ns, ())
        self.monitor.finish_step()
        self._lifecycle.review(now_ns, list(self._incidents.candidates(now_ns)), self._incidents.is_healthy)
        return time.process_time() - before_s


class Mesh:
    def __init__(self, seed, shape, background=None):
        self.rng, self._background = np.random.default_rng(seed), background or Background()
        self.wiring = Wiring(self.rng, shape)
        self.traffic = Traffic(self.rng, self.wiring, self._background)
        self._receivers = Receivers(self.rng, self.wiring, self.traffic)
        self.leader = Leader(self.wiring.hosts)
        self.lossy_flows = []  # for each second, as the reports that arrived had them
        self.sent = self.lost = 0
        for routes in self.wiring.routes:
            self.leader.monitor.take_routes(routes)

    def spoil(self, ports, for_s, loss=0.0, queue_ms=0.0):
        """Returns when the fault begins, which is soon."""
        start_s = self.leader.now_s + _LEAD_S
        self.traffic.add(ports, start_s, start_s + for_s, loss, queue_ms)
        return start_s

    def run(self, seconds):
        """Returns the leader's CPU seconds in each step."""
        return [self._step() for _ in range(seconds)]

    def _step(self):
        self.leader.now_s += 1
        rows = self._receivers.close(self.leader.now_s)
        arrives = self.rng.random(len(self.wiring.hosts)) >= self._background.lost_reports
        for host, blobs in enumerate(self._receivers.pack(rows)):
            if arrives[host]:
                self.leader.take_report(host, *blobs)
        is_heard = arrives[self._receivers.receiver_of]
        lost = rows["lost"] * is_heard[:, None]
        self.lossy_flows.append(np.flatnonzero(lost > 0))
        self.sent += int(rows["sweeps"][is_heard].sum()) * lost.shape[1]
        self.lost += int(lost.sum())
        return self.leader.step()

    def links_of(self, incident):
        """Those that it names."""
        if not incident.hop:
            return set()
        hops = [incident.hop, incident.hop[::-1]][: 1 + (incident.direction == "both")]
        return set(map(self.wiring.link_at, hops))

    def gist(self, incident):
        places = map(self.wiring.switch_at, incident.hop or filter(None, [incident.switch]))
        return " ".join(filter(None, (incident.kind, *places, incident.group, incident.direction)))
