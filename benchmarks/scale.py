"""make bench-scale: a real coordinator on one core, fed by simulated hosts on another."""

import argparse
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import huygens
from benchmarks import earlier, report
from benchmarks.lab import isolated
from huygens._units import SECOND, format_duration
from huygens.core.protocol.wire import PROBES_PER_SECOND

_EACH_SECOND, _MOST, _COMPARED, _IDLE = 25_000, 100_000, 5000, 30  # hosts
_SETTLE_S, _MAX_SETTLE_S, _MEASURED_S, _FROZEN_S, _MAX_WAIT_S = 15, 120, 22, 4, 40
_DEATHS, _MASS_SHARE = 3, 0.05
_CROWD = Path(__file__).with_name("crowd.py")


def _wait(condition, limit_s):
    """Returns whether it came true."""
    end = time.monotonic() + limit_s
    while not condition() and time.monotonic() < end:
        time.sleep(0.05)
    return condition()


class Mesh:
    """The leader, one real host beside it, and the crowd."""

    def __init__(self, network, fleet, hosts, site):
        network.add("all")
        cores, self.hosts = sorted(os.sched_getaffinity(0))[:2], hosts
        self.leader, self.other = (
            fleet.add(
                ["127.0.0.1:4890"],
                [*network.prefix("all"), "taskset", "-c", str(core)],
                listen=f"127.0.0.1:{port}",
                metrics={"listen": ""},
            )
            for port, core in zip((4890, 4891), cores, strict=True)
        )
        for daemon in (self.leader, self.other):
            daemon.flags, daemon.environment["PYTHONPATH"] = [], site
            daemon.start()
        command = [*self.other.prefix, *map(str, (sys.executable, _CROWD, hosts, fleet.key_file, 4890))]
        self._crowd = fleet.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.seconds, self._kills, self._down_at = [], [], {}
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for row in map(json.loads, self._crowd.stdout):
            (self._kills if "killed" in row else self.seconds).append(row)

    def _watch(self):
        while self._crowd.poll() is None:
            with contextlib.suppress(huygens.HuygensError):
                for event in self.other.client.watch():
                    if event.kind == "host_down":
                        self._down_at.setdefault(event.host, time.monotonic())
            time.sleep(0.1)

    def since(self, start):
        return [each for each in self.seconds if each["at"] > start]

    def is_steady(self, start, seconds):
        """Whether nearly all hosts have been synced for so long since then, at one interval."""
        rows = self.since(start)[-seconds:]
        is_synced = len(rows) == seconds and min(each["synced"] for each in rows) >= 0.98
        return is_synced and len({each["interval_s"] for each in rows}) == 1

    def measure(self):
        """Questions the leader's API ten times a second meanwhile."""
        _wait(
            lambda: self.seconds and self.is_steady(0, _SETTLE_S * min(self.seconds[-1]["interval_s"], 2)),
            _MAX_SETTLE_S if self.hosts > _IDLE else _SETTLE_S,  # so few are never steady under this churn
        )
        threading.Thread(target=self._watch, daemon=True).start()
        with contextlib.suppress(huygens.HuygensError):
            self.leader.client.delay("h2", "h1")  # starts the probing
        before_s, start, waits_s = self.leader.cpu_s(), time.monotonic(), []
        while (asked := time.monotonic()) < start + _MEASURED_S:
            with contextlib.suppress(huygens.HuygensError):
                self.leader.client._peers()
            waits_s.append(time.monotonic() - asked)
            time.sleep(0.1)
        rows = self.since(start)
        rows = rows[(len(rows) - 1) % min(rows[-1]["interval_s"], len(rows) - 1) :]  # whole intervals
        span_s = rows[-1]["at"] - rows[0]["at"]
        return {
            "share": (self.leader.cpu_s() - before_s) / (time.monotonic() - start),
            "slowest_s": max(waits_s),
            "interval_s": max(each["interval_s"] for each in rows),
            "synced": np.mean([each["synced"] for each in rows]),
            "rms_ns": np.mean([each["rms_ns"] or np.nan for each in rows]),
            "probing": self._probing(),
        } | {
            key: sum(each.get(key, 0) for each in rows[1:]) / span_s
            for key in ("reports", "solutions", "fetches")
        }

    def _probing(self):
        """The leader's own probes, as a share of a calm link's."""
        try:
            paths = [self.leader.client.delay(*ends, window=15) for ends in (("h1", "h2"), ("h2", "h1"))]
        except huygens.HuygensError:
            return 0.0
        return min(each.samples * SECOND / each.window_ns / (PROBES_PER_SECOND / 2) for each in paths)

    def kill(self, count):
        """Returns how long each took to be `host_down` for a program on the real host."""
        done = len(self._kills)
        print(count, file=self._crowd.stdin, flush=True)
        assert _wait(lambda: len(self._kills) > done, _MAX_WAIT_S)
        killed, at = self._kills[-1]["killed"], self._kills[-1]["at"]
        _wait(lambda: self._down_at.keys() >= set(killed), _MAX_WAIT_S)
        return [self._down_at.get(name, np.inf) - at for name in killed]

    def wrongly_down(self):
        return len(self._down_at.keys() - {name for each in self._kills for name in each["killed"]})

    def recovery_s(self):
        """Freezes the leader. Returns how long after it resumes the hosts are synced for good."""
        self.leader.process.send_signal(signal.SIGSTOP)
        time.sleep(_FROZEN_S)
        self.leader.process.send_signal(signal.SIGCONT)
        resumed = time.monotonic()
        is_back = _wait(lambda: self.is_steady(resumed, 8), _MAX_WAIT_S)
        unsynced = [each["at"] for each in self.since(resumed) if each["synced"] < 0.98]
        return max(unsynced, default=resumed) - resumed if is_back else np.inf

    def peak_mb(self):
        status = Path(f"/proc/{self.leader.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def _run(hosts, site="", *, has_faults=False):
    report.progress(f"{hosts:,} hosts{' of the earlier commit' * bool(site)}")
    with isolated() as (network, fleet):
        mesh = Mesh(network, fleet, hosts, site)
        figures = mesh.measure()
        if has_faults:
            figures["death_s"] = 0.0
            for _ in range(_DEATHS):
                figures["death_s"] = max(figures["death_s"], *mesh.kill(1))
                time.sleep(1.3)
            figures["recovery_s"] = mesh.recovery_s()
            start, waits_s = time.monotonic(), mesh.kill(round(_MASS_SHARE * hosts))
            time.sleep(10)
            figures["mass_s"], figures["wrong"] = (
                np.quantile(waits_s, 0.99, method="lower"),
                mesh.wrongly_down(),
            )
            figures["survivors"] = min(each["synced"] for each in mesh.since(start))
        return figures | {"mb": mesh.peak_mb()}


def _seconds(value):
    return format_duration(value * SECOND) if np.isfinite(value) else "never"


def _check_size(targets, hosts):
    found = _run(hosts, has_faults=True)

    def check(what, target, figure, is_met):
        targets.check(f"{hosts:,}: {what}", target, figure, is_met)

    interval_s, is_most = found["interval_s"], hosts > _EACH_SECOND
    check("interval", "any" if is_most else "1 s", f"{interval_s} s", is_most or interval_s == 1)
    for what in ("reports", "solutions"):
        share = found[what] * interval_s / hosts
        check(f"{what} in each interval", "97 %", f"{share:.1%}", share >= 0.97)
    check("synced", "99 %", f"{found['synced']:.1%}", found["synced"] >= 0.99)
    check("rms disagreement", "under 1 us", f"{found['rms_ns']:.0f} ns", found["rms_ns"] < 1000)
    check("lists of members fetched", "1 a second", f"{found['fetches']:.1f}", found["fetches"] >= 1)
    check("one core", "under 100 %", f"{found['share']:.0%}", found["share"] < 1)
    check("peak memory", "under 2 GB", f"{found['mb']:.0f} MB", found["mb"] < 2000)
    check("slowest API answer", "under 1 s", _seconds(found["slowest_s"]), found["slowest_s"] < 1)
    check("its own probes", "90 % of a calm link's", f"{found['probing']:.0%}", found["probing"] >= 0.9)
    check(f"slowest of {_DEATHS} deaths named", "in 2 s", _seconds(found["death_s"]), found["death_s"] <= 2)
    check(
        f"synced after a {_FROZEN_S} s freeze",
        "in 10 s",
        _seconds(found["recovery_s"]),
        found["recovery_s"] <= 10,
    )
    check("99 % of a 5 % loss named", "in 30 s", _seconds(found["mass_s"]), found["mass_s"] <= 30)
    check("fewest synced meanwhile", "95 %", f"{found['survivors']:.0%}", found["survivors"] >= 0.95)
    check("running hosts called down", 0, found["wrong"], not found["wrong"])


def _check_work(targets, commit):
    """At a size that both can serve, and less what each costs with almost no hosts."""
    with tempfile.TemporaryDirectory() as folder:
        costs_us = []
        for site in (earlier.install(commit, Path(folder)), ""):
            idle, busy = (_run(hosts, site) for hosts in (_IDLE, _COMPARED))
            costs_us.append((busy["share"] - idle["share"]) / (busy["solutions"] - idle["solutions"]) * 1e6)
    before_us, now_us = costs_us
    figure = f"{now_us / before_us:.2f} ({now_us:.1f} us, and was {before_us:.1f})"
    targets.check(f"work for each host, over {commit}'s", "a third", figure, 3 * now_us <= before_us)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, help=f"only this many, in place of {_EACH_SECOND} and {_MOST}")
    parser.add_argument("--beside", metavar="COMMIT", help="only compare the work for each host with its")
    options, targets = parser.parse_args(), report.Targets()
    if len(os.sched_getaffinity(0)) < 2 or not 1000 <= (options.hosts or _MOST) <= 110_000:
        parser.error("this takes two cores, and 1000 to 110000 hosts")
    if not options.hosts:
        _check_work(targets, options.beside or "61cb28c")
    for hosts in [options.hosts] if options.hosts else () if options.beside else (_EACH_SECOND, _MOST):
        _check_size(targets, hosts)
    targets.finish()
