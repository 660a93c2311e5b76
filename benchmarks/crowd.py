"""Thousands of simulated hosts in one process, each with its own address, session and drifting clock.

They report to a real coordinator over loopback, and follow its replies. They send no probes: their edges
are the truth plus noise. Usage: crowd.py HOSTS KEY_FILE PORT SETTLE_S SECONDS
"""

import gc
import json
import os
import socket
import sys
import time
from collections import deque
from pathlib import Path

import numpy as np

from huygens._keys import read_keys
from huygens._units import SECOND
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import (
    ClockSummary,
    HealthReport,
    Member,
    Position,
    Reply,
    Report,
    Stamps,
    encode,
    host_id,
)
from huygens.core.protocol.messages import Path as Delay
from huygens.core.protocol.rows import EDGE
from huygens.core.protocol.transport import Transport
from huygens.core.schedule import carries_paths, report_phase_ns
from huygens.linux.clocks import raw_ns

_PORT = 4999
_IP_PKTINFO, _SO_RCVBUFFORCE = 8, 33
_NEIGHBOURS = 8
_NOISE_NS, _NOISE_PPB, _FLOOR_NS = 20.0, 3.0, 3000.0
_REAL = "h1", "h2"  # real daemons, on the machine's own oscillator
_LINGER_S = 90  # while the table of all paths is fetched, and the coordinator frozen
_TIMEOUT_S = 2  # for the solution of a report
_SCORED = 200  # hosts read at each instant


class Crowd:
    def __init__(self, count, key_file, port):
        self._count, self._rng = count, np.random.default_rng(1)
        names = [f"gpu-{number:05}" for number in range(count)]
        ips = [f"127.1.{number // 250}.{number % 250 + 1}" for number in range(count)]
        self._members = [
            Member(name, f"{number:036}", _PORT, (("default", ip),))
            for number, (name, ip) in enumerate(zip(names, ips, strict=True))
        ]
        self._routes = [Route(ip, "127.0.0.1", port) for ip in ips]
        self._sources = {ip: [(0, _IP_PKTINFO, bytes(4) + socket.inet_aton(ip) + bytes(4))] for ip in ips}
        self._places = {name: place for place, name in enumerate([*names, *_REAL])}
        self._ids = np.array([host_id(name) for name in self._places], np.uint64)
        self._epochs = np.ones(len(self._ids), np.int64)
        self._uptime_ns = np.append(self._rng.integers(10**12, 10**14, count), [0, 0])
        self._rates = np.append(self._rng.uniform(-20e-6, 20e-6, count), [0, 0])
        self._neighbours = np.repeat(np.arange(count)[:, None], _NEIGHBOURS, axis=1)
        self._positions, self._second = [Position()] * count, 0
        self._digests, self._targets = [0] * count, [None] * count
        figures = 2900, 3100, 9000, 45_000, 20, 30_000, 0.0, 1500, 1500, 10 * SECOND, 0
        self._paths = [
            encode([Delay(names[place - step - 1], name, "default", *figures) for step in range(_NEIGHBOURS)])
            for place, name in enumerate(names)
        ]
        self._phases_ns = np.array([report_phase_ns(int(each), count) for each in self._ids[:count]])
        self._out = []
        self._transport = Transport(read_keys(key_file), os.urandom, self._out.append)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.IPPROTO_IP, _IP_PKTINFO, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
        self._socket.bind(("0.0.0.0", _PORT))
        self._socket.setblocking(False)
        self._mesh_less_true_ns = time.time_ns() - raw_ns()
        self._unsolved = deque(maxlen=_TIMEOUT_S + 1)  # for each second, the reports that await a solution
        self.sent_bytes = 0

    def _oscillators_ns(self, places, true_ns):
        return true_ns + self._uptime_ns[places] + np.rint(self._rates[places] * true_ns).astype(np.int64)

    def _edges(self, true_ns):
        """Every host's edges, as of its own instant."""
        own, peers, true_ns = np.arange(self._count)[:, None], self._neighbours, true_ns[:, None]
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

    def play_second(self):
        """Each host reports at its place in the cycle, as a daemon would.

        Returns the share of an earlier second's reports that have been solved and answered by now.
        """
        true_ns, self._second = raw_ns(), self._second + 1
        instants_ns = true_ns + -(true_ns + self._mesh_less_true_ns) % SECOND + self._phases_ns
        edges, size = self._edges(instants_ns), _NEIGHBOURS * EDGE.itemsize
        raws_ns = self._oscillators_ns(np.arange(self._count), instants_ns).tolist()
        order = instants_ns.argsort()
        self._unsolved.append(set(enumerate(raws_ns)))
        for place, due_ns in zip(order.tolist(), instants_ns[order].tolist(), strict=True):
            while (now_ns := raw_ns()) < due_ns:
                if not self._receive(now_ns):
                    time.sleep(0.0002)
            target, own_ns = self._targets[place], raws_ns[place]
            with_paths = carries_paths(int(self._ids[place]), self._second, self._count)
            report = Report(
                self._members[place],
                place + 1,
                1,
                own_ns,
                target and target.solution_id,
                target and target.line,
                bool(target),
                target.bound_ns if target else 0,
                None,
                edges[place * size : (place + 1) * size],
                self._paths[place] if with_paths else b"",
                self._digests[place],
                vote=True,
                tracking=target and target.tracking,
                clock_summary=target and ClockSummary("synced", target.error_ns, 1_000_000 + place),
                health=HealthReport(
                    self._members[place].name,
                    place + 1,
                    self._second,
                    self._positions[place],
                    True,
                    False,
                    False,
                    _NEIGHBOURS,
                    (),
                ),
            )
            self._transport.send(now_ns, self._routes[place], report)
            self.sent_bytes += sum(len(each.datagram) for each in self._out)
            self._flush()
        self._transport.sweep(now_ns)
        return 1 - len(self._unsolved[0]) / self._count

    def _flush(self):
        for send in self._out:
            route = send.route
            self._socket.sendmsg([send.datagram], self._sources[route.local], 0, (route.remote, route.port))
        self._out.clear()

    def _receive(self, now_ns):
        try:
            datagram, ancillary, _, (remote, port) = self._socket.recvmsg(2048, 64)
        except BlockingIOError:
            return False
        route = Route(socket.inet_ntoa(ancillary[0][2][4:8]), remote, port)
        _, message = self._transport.receive(now_ns, route, datagram) or (None, None)
        self._flush()
        if isinstance(message, Stamps):
            self._epochs[self._places[message.name]] = message.epoch
        elif isinstance(message, Reply):
            place = self._places[message.to]
            if message.target:
                self._targets[place] = message.target
                for reports in self._unsolved:
                    reports.discard((place, message.target.line.raw_ns))
            if message.log_update:
                self._positions[place] = message.log_update.reaches
            if message.neighbours:
                peers = [self._places[each.name] for each in message.neighbours]
                self._neighbours[place] = (peers * _NEIGHBOURS)[:_NEIGHBOURS]
                self._digests[place] = message.neighbours_digest
        return True

    def errors_ns(self):
        """Some hosts' mesh time at one true instant, less their median."""
        places = [int(each) for each in self._rng.choice(self._count, _SCORED) if self._targets[each]]
        raws_ns = self._oscillators_ns(np.array(places, np.int64), raw_ns()).tolist()
        mesh_ns = sorted(
            self._targets[place].line.at(each) for place, each in zip(places, raws_ns, strict=True)
        )
        return [each - mesh_ns[len(mesh_ns) // 2] for each in mesh_ns]


def main(count, key_file, port, settle_s, seconds):
    crowd, errors_ns = Crowd(int(count), Path(key_file), int(port)), []
    gc.disable()
    for _ in range(int(settle_s)):
        crowd.play_second()
    print("settled", flush=True)
    crowd.sent_bytes, sent = 0, int(count) * int(seconds)
    started, answered = time.monotonic(), []
    for _ in range(int(seconds)):
        answered.append(crowd.play_second())
        errors_ns += crowd.errors_ns()
    figures = {
        "per_s": sent / (time.monotonic() - started),
        "answered": float(np.mean(answered)),
        "rms_ns": float(np.sqrt(2 * np.mean(np.square(errors_ns, dtype=float)))) if errors_ns else None,
        "report_bytes": crowd.sent_bytes / sent,
    }
    print(json.dumps(figures), flush=True)
    for _ in range(_LINGER_S):
        share = crowd.play_second()
        print(json.dumps([time.monotonic() - _TIMEOUT_S, share]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
