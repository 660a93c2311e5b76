"""Thousands of simulated hosts in one process, each with its own address, session and drifting clock.

They report to a real coordinator over loopback, and follow its replies. They send no probes: their edges are
the truth plus the noise of a cloud. Each second one host is replaced, and two fetch the list of members.

Usage: crowd.py HOSTS KEY_FILE PORT. It prints a line of figures each second, and a number on its standard
input kills so many hosts.
"""

import gc
import heapq
import itertools
import json
import os
import select
import socket
import sys
import time
from collections import Counter
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import astuple

from huygens._config import Endpoint
from huygens._keys import read_keys
from huygens._types import State
from huygens._units import MS, SECOND, US
from huygens.core.protocol import messages
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import (
    CALM_FLOWS_ROW,
    Answer,
    Brief,
    ClockSummary,
    Goodbye,
    HealthReport,
    LinkFinding,
    Member,
    Position,
    Query,
    Reply,
    Report,
    Silence,
    Stamps,
)
from huygens.core.protocol.rows import EDGE
from huygens.core.protocol.transport import Transport
from huygens.core.schedule import Turns, report_phase_ns
from huygens.linux.clocks import raw_ns
from huygens.linux.sockets import Port

_PORT, _SO_RCVBUFFORCE = 4999, 33
_NEIGHBOURS, _SPARES, _FETCHES_PER_S = 8, 1000, 2
_NOISE_NS, _NOISE_PPB, _FLOOR_NS = 500.0, 30.0, 200 * US
_REAL = "h1", "h2"  # real daemons, on the machine's own oscillator
_CHUNK, _SCORED = 128, 200  # hosts whose edges are made at once, and that are read at each instant
# As a daemon has them: when it sends alarms after a neighbour's last probe, and how long a solution lasts.
_ALARMS_NS, _SYNCED_REPORTS = range(200 * MS, 400 * MS, 38 * MS), 5
_FLOWS = CALM_FLOWS_ROW.pack(0, 2) * _NEIGHBOURS


def _unread(kind, **types):
    """A message type that leaves alone all but these fields. Thousands of hosts share one core here."""
    fields = [(name, types.get(name, msgspec.Raw), None) for name in kind.__struct_fields__]
    return msgspec.defstruct(kind.__name__, fields, array_like=True, gc=False, tag=kind.__struct_config__.tag)


_Target = _unread(
    messages.Target,
    solution_id=messages.SolutionId,
    tracking=messages.Tracking | None,
    line=messages.Line,
    bound_ns=int,
    evidence_ns=int,
    error_ns=int,
)
_Reply = _unread(
    Reply,
    to=str,
    target=_Target | None,
    neighbours=list[_unread(Member, name=str)] | None,
    neighbours_digest=int,
    log_update=_unread(messages.LogUpdate, reaches=Position) | None,
    interval_s=int,
    full_number=int,
)
_REPLY_TAG, _decode_reply, _decode = (
    Reply.__struct_config__.tag,
    msgspec.msgpack.Decoder(_Reply).decode,
    messages.decode,
)
messages.decode = lambda data: (
    _decode_reply(data) if data[3 if data[0] == 0xDC else 1] == _REPLY_TAG else _decode(data)
)


class Host:
    def __init__(self, place, hosts):
        name, ip = f"gpu-{place:06}", f"127.{1 + place // 62500}.{place // 250 % 250}.{place % 250 + 1}"
        self.place, self.member = place, Member(name, f"{place:036}", _PORT, (("default", ip),))
        self.turns = Turns(messages.host_id(name))
        self.turns.hosts, self.interval_s, self.stated_s = hosts, 1, 1
        self.target, self.synced_until_ns = None, 0
        self.standing, self.since, self.full_number, self.answered_ns = None, 0, 0, 0
        self.neighbours, self.digest, self.position, self.number = (), 0, Position(), 0
        self.silent = {}  # neighbours, each with when it was last heard and whether it said goodbye
        figures = _FLOOR_NS, 210 * US, 400 * US, 900 * US, 700, 2 * _FLOOR_NS, 0.0, 750, 750, 10 * SECOND, 0
        self.paths = messages.encode([messages.Path(name, name, "default", *figures)] * _NEIGHBOURS)

    def take_turn(self):
        stated_s = self.turns.take_report(self.interval_s)
        self.stated_s = stated_s or self.stated_s
        return stated_s

    def message(self, now_ns, own_ns, edges):
        """A brief if a daemon would send one."""
        target, is_synced, health = self.target, own_ns < self.synced_until_ns, self.health(now_ns)
        paths = self.paths if self.turns.take_paths() else b""
        if (standing := (is_synced, self.digest, self.stated_s, target and target.tracking)) != self.standing:
            self.standing, self.since = standing, health.number
        if (
            is_synced
            and self.since <= self.full_number
            and now_ns - self.answered_ns < 1500 * MS * self.interval_s
        ):
            solution, line = target.solution_id, target.line
            figures = line.at(own_ns), line.rate, target.bound_ns, 0.0, target.error_ns, MS, target.bound_ns
            return Brief(self.since, health, own_ns, *astuple(solution), *figures, edges, paths, _FLOWS, b"")
        return Report(
            self.member,
            self.place + 1,
            1,
            own_ns,
            target and target.solution_id,
            target and target.line,
            is_synced,
            target.bound_ns if target else 0,
            None,
            edges,
            paths,
            self.digest,
            vote=True,
            tracking=target and target.tracking,
            clock_summary=target and ClockSummary(State.SYNCED, target.error_ns, MS, target.bound_ns),
            health=health,
            knows_left=True,
            calm_flows=_FLOWS,
            interval_s=self.stated_s,
        )

    def health(self, now_ns):
        self.number += 1
        findings = (
            tuple(_finding(name, now_ns - ns, left) for name, (ns, left) in self.silent.items())
            if self.silent
            else ()
        )
        steady = _NEIGHBOURS - min(len(findings), _NEIGHBOURS)
        return HealthReport(
            self.member.name,
            self.place + 1,
            self.number,
            self.position,
            True,
            False,
            False,
            steady,
            findings,
            True,
        )


def _finding(name, silent_ns, has_left):
    if has_left:
        return LinkFinding(name, "default", Silence.STOPPED, silent_ns, 0, True, True, departed=True)
    silence = (
        Silence.DEAD
        if silent_ns >= _ALARMS_NS[-1]
        else Silence.LOST
        if silent_ns >= _ALARMS_NS[0]
        else Silence.QUIET
    )
    return LinkFinding(name, "default", silence, silent_ns, silent_ns, True, True, unanswered_ns=silent_ns)


class Crowd:
    def __init__(self, count, key_file, port):
        self._rng, self._hosts = (
            np.random.default_rng(1),
            [Host(each, count) for each in range(count + _SPARES)],
        )
        names, size = [each.member.name for each in self._hosts], count + _SPARES
        self._routes = [Route(each.member.addresses[0][1], "127.0.0.1", port) for each in self._hosts]
        self._places = {name: place for place, name in enumerate([*names, *_REAL])}
        self._ids = np.array([messages.host_id(name) for name in self._places])
        self._epochs = np.array([1] * count + [0] * (_SPARES + len(_REAL)))  # 0 unless it runs
        self._uptime_ns = np.append(self._rng.integers(10**12, 10**14, size), [0, 0])
        self._rates = np.append(self._rng.uniform(-20e-6, 20e-6, size), [0, 0])
        self._neighbours = np.repeat(np.arange(size)[:, None], _NEIGHBOURS, axis=1)
        self._phases_ns = np.array([report_phase_ns(int(each), count) for each in self._ids[:size]])
        self._spares, self._alarms, self._silent = iter(range(count, size)), [], {}
        self._asking, self._asked_ns = (
            [],
            0,
        )  # for the members; a daemon asks again while the answer is pending
        self._port = Port(Endpoint("0.0.0.0", _PORT))
        with socket.socket(fileno=os.dup(self._port.fileno())) as sock:
            sock.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 256 << 20)
        self._transport = Transport(read_keys(key_file), os.urandom, self._port.send)
        self._transport.hosts, self._counts = count, Counter()
        self._mesh_less_true_ns = time.time_ns() - raw_ns()

    def _running(self):
        return np.flatnonzero(self._epochs[: len(self._hosts)])

    def _oscillators_ns(self, places, true_ns):
        return true_ns + self._uptime_ns[places] + np.rint(self._rates[places] * true_ns).astype(np.int64)

    def _edges(self, places, true_ns):
        own, peers = places[:, None], self._neighbours[places]
        edges, noise = np.zeros(peers.shape, EDGE), self._rng.normal(0, 1, (2, *peers.shape))
        wrong_ns = np.rint(_NOISE_NS * noise[0]).astype(np.int64)
        edges["peer"], edges["epoch"] = self._ids[peers], self._epochs[peers]
        edges["offset_ns"] = (
            self._oscillators_ns(peers, true_ns) - self._oscillators_ns(own, true_ns) + wrong_ns
        )
        edges["slope_ppb"] = (
            (1 + self._rates[peers]) / (1 + self._rates[own]) - 1
        ) * SECOND + _NOISE_PPB * noise[1]
        edges["sigma_ns"], edges["slope_sigma_ppb"] = _NOISE_NS, _NOISE_PPB
        edges["out_ns"], edges["in_ns"] = _FLOOR_NS - wrong_ns, _FLOOR_NS + wrong_ns
        edges["out_age_s"] = edges["in_age_s"] = 0.15
        return edges.tobytes()

    def _report(self, places):
        now_ns, size = raw_ns(), _NEIGHBOURS * EDGE.itemsize
        edges, raws_ns = self._edges(places, now_ns), self._oscillators_ns(places, now_ns).tolist()
        for start, place, own_ns in zip(itertools.count(0, size), places.tolist(), raws_ns, strict=False):
            message = self._hosts[place].message(now_ns, own_ns, edges[start : start + size])
            self._transport.send(now_ns, self._routes[place], message)
        self._counts["reports"] += len(places)

    def play_second(self):
        """Each host reports at its place in the cycle, as a daemon would."""
        start_ns = raw_ns()
        start_ns -= (start_ns + self._mesh_less_true_ns + SECOND // 2) % SECOND - SECOND // 2
        due = [place for place in self._running().tolist() if self._hosts[place].take_turn()]
        due = np.array(due, np.int64)[self._phases_ns[due].argsort()]
        for places in np.split(due, range(_CHUNK, len(due), _CHUNK)) if len(due) else ():
            self._serve(start_ns + self._phases_ns[places[0]])
            self._report(places[self._epochs[places] > 0])
        self._churn()
        self._serve(start_ns + SECOND)
        self._transport.sweep(raw_ns())
        counts, self._counts = self._counts, Counter()
        return {"at": time.monotonic(), **counts, **self._score()}

    def _serve(self, until_ns):
        while True:
            received, now_ns = self._port.receive(256), raw_ns()
            for route, datagram in received:
                self._take(now_ns, *self._transport.receive(now_ns, route, datagram) or (route, None))
            if select.select([0], [], [], 0)[0]:
                self._kill(int(os.read(0, 99) or sys.exit()))
            while self._alarms and self._alarms[0][0] <= now_ns:
                place = heapq.heappop(self._alarms)[1]
                self._transport.send(now_ns, self._routes[place], self._hosts[place].health(now_ns))
            if self._asking and now_ns - self._asked_ns > 100 * MS:
                for route in self._asking:
                    self._transport.send(now_ns, route, Query(1, "hosts"))
                self._asking, self._asked_ns = [], now_ns
            if len(received) < 256 and now_ns >= until_ns:
                return
            if len(received) < 256:
                time.sleep(0.001)

    def _take(self, now_ns, route, message):
        match message:
            case _Reply():
                self._take_reply(now_ns, self._hosts[self._places[message.to]], message)
            case Stamps() if message.name in _REAL:
                self._epochs[self._places[message.name]] = message.epoch
            case Answer(outcome="ok") if message.page + 1 < message.pages:
                self._transport.send(now_ns, route, Query(1, "hosts", message.edition, message.page + 1))
            case Answer(outcome="pending"):
                self._asking.append(route)
            case Answer(outcome="ok"):
                self._counts["fetches"] += 1

    def _take_reply(self, now_ns, host, reply):
        host.interval_s = self._transport.interval.seconds = reply.interval_s or 1
        host.full_number, host.answered_ns = reply.full_number or 0, now_ns
        if target := reply.target:
            self._counts["solutions"] += 1
            lasts_ns = _SYNCED_REPORTS * max(host.stated_s, host.interval_s) * SECOND
            host.target, host.synced_until_ns = target, min(target.line.raw_ns, target.evidence_ns) + lasts_ns
        if reply.log_update:
            host.position = reply.log_update.reaches
        if reply.neighbours:
            host.neighbours = [self._places[each.name] for each in reply.neighbours]
            host.digest, running = (
                reply.neighbours_digest,
                [each for each in host.neighbours if each not in self._silent],
            )
            self._neighbours[host.place] = ((running or host.neighbours) * _NEIGHBOURS)[:_NEIGHBOURS]
            host.silent = {
                self._hosts[each].member.name: self._silent[each]
                for each in host.neighbours
                if each in self._silent
            }

    def _choose(self, count):
        """Hosts that only simulated ones observe."""
        chosen = self._rng.choice(self._running(), count + 2 * _NEIGHBOURS, replace=False).tolist()
        return [
            each for each in chosen if 0 < max(self._hosts[each].neighbours, default=0) < len(self._hosts)
        ][:count]

    def _silence(self, places, now_ns, *, has_left):
        """Returns their observers that still run."""
        self._epochs[places], observers = 0, set()
        for place in places:
            self._silent[place] = now_ns, has_left
            for other in (each for each in self._hosts[place].neighbours if self._epochs[each]):
                self._hosts[other].silent[self._hosts[place].member.name] = now_ns, has_left
                observers.add(other)
        return observers

    def _kill(self, count):
        now_ns, places = raw_ns(), self._choose(count)
        observers = self._silence(places, now_ns, has_left=False)
        self._alarms = sorted(
            [*self._alarms, *((now_ns + ns, each) for ns in _ALARMS_NS for each in observers)]
        )
        killed = [self._hosts[each].member.name for each in places]
        print(
            json.dumps({"at": time.monotonic() - (raw_ns() - now_ns) / SECOND, "killed": killed}), flush=True
        )

    def _churn(self):
        now_ns = raw_ns()
        for place in self._choose(1):
            host = self._hosts[place]
            goodbye = Goodbye(host.member.name, place + 1, host.target and host.target.solution_id)
            self._transport.send(now_ns, self._routes[place], goodbye)
            self._silence([place], now_ns, has_left=True)
            self._epochs[next(self._spares)] = 1
        self._asking += [self._routes[each] for each in self._choose(_FETCHES_PER_S)]

    def _score(self):
        """Some hosts' state and mesh time, at one true instant."""
        places = self._rng.choice(self._running(), _SCORED)
        hosts, raws_ns = (
            [self._hosts[each] for each in places],
            self._oscillators_ns(places, raw_ns()).tolist(),
        )
        mesh_ns = sorted(
            host.target.line.at(ns)
            for host, ns in zip(hosts, raws_ns, strict=True)
            if ns < host.synced_until_ns
        )
        errors_ns = [each - mesh_ns[len(mesh_ns) // 2] for each in mesh_ns]
        return {
            "synced": len(mesh_ns) / _SCORED,
            "rms_ns": float(np.sqrt(2 * np.mean(np.square(errors_ns, dtype=float)))) if errors_ns else None,
            "interval_s": max(host.interval_s for host in hosts),
        }


if __name__ == "__main__":
    crowd = Crowd(int(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
    gc.disable()
    while True:
        print(json.dumps(crowd.play_second()), flush=True)
