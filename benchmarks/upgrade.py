"""make bench-upgrade: real daemons of an earlier commit, replaced one at a time by this checkout's."""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

from benchmarks import earlier, report
from huygens import _history
from huygens._units import SECOND
from huygens.linux.clocks import raw_ns
from support.daemons import Fleet, cli, eventually, wait_synced

_HOSTS, _MIXED_S = 5, 6
_EXPECTED = {"host_draining", "agent_stopped"}


class _Readings:
    """What programs on every host read, scored against the machine's one oscillator."""

    def __init__(self, daemons):
        self._daemons, self.timescales = daemons, set()
        self.pairs = self.broken = self.unsynced = 0

    def take(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            rows = [(raw_ns(), each.client.now(), raw_ns()) for each in self._daemons]
            self.timescales |= {now.timescale for _, now, _ in rows}
            self.unsynced += sum(now.state == "unsynced" for _, now, _ in rows)
            limits = [(now.earliest_ns - after, now.latest_ns - before) for before, now, after in rows]
            for one, other in itertools.combinations(limits, 2):
                self.pairs += 1
                self.broken += max(one[0], other[0]) > min(one[1], other[1])
            time.sleep(0.02)


def _start(daemon, site):
    """Each has a drifting clock, by whichever private flag its version takes."""
    daemon.environment["PYTHONPATH"] = site
    has_flag = not site or "--simulated-clock" in (site / "huygensd/main.py").read_text()
    daemon.flags[0] = "--simulated-clock" if has_flag else "--rehearsal"
    return daemon.start()


def _has_whole_history(daemon):
    folder = daemon.folder / "state/history"
    (host,) = json.loads(cli("audit", "--json", "--tolerance=1s", folder).stdout)["hosts"]
    chains = {
        _history.parse(path.read_bytes().partition(b"\n")[0])[2].chain for path in folder.glob("*.history")
    }
    return (
        not host["breaks"]
        and len(chains) == 1
        and host["until_ns"] - host["since_ns"] > _HOSTS * _MIXED_S * SECOND
    )


def _upgrade(targets, site, title, order):
    with Fleet() as fleet:
        daemons = fleet.on_loopback(_HOSTS, clock={"reference_error": "2us"})
        wait_synced([_start(each, site) for each in daemons])
        cursors = [eventually(each.client.snapshot).cursor for each in daemons]
        daemons[0].client.drain("h4", "an upgrade")
        readings = _Readings(daemons)
        readings.take(_MIXED_S)
        for daemon in order(daemons):
            daemon.stop()
            _start(daemon, "")
            readings.take(_MIXED_S)
        wait_synced(daemons)
        logs = [list(each.client.watch(cursor, 1)) for each, cursor in zip(daemons, cursors, strict=True)]
        kinds = {str(event.kind) for events in logs for event in events}
        drained = sum(
            [each.kind for each in daemon.client.snapshot().incidents] == ["host_draining"]
            for daemon in daemons
        )
        cold = sum("cannot be used" in each.log() for each in daemons)
        for daemon in daemons:
            daemon.stop()
        whole = sum(map(_has_whole_history, daemons))
    targets.check(f"{title}: timescales", "1", len(readings.timescales), len(readings.timescales) == 1)
    targets.check("  broken bounds", "0", f"{readings.broken} of {readings.pairs:,}", not readings.broken)
    targets.check("  unsynced readings", "0", readings.unsynced, not readings.unsynced)
    targets.check(
        "  incidents since the old cursors", "no verdict", ", ".join(sorted(kinds)), kinds <= _EXPECTED
    )
    targets.check("  hosts that kept the drain", _HOSTS, drained, drained == _HOSTS)
    targets.check("  stored files refused", "0", cold, not cold)
    targets.check("  histories in one unbroken chain", _HOSTS, whole, whole == _HOSTS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", help="the release to upgrade from")
    targets = report.Targets()
    with tempfile.TemporaryDirectory() as folder:
        site = earlier.install(parser.parse_args().commit, Path(folder))
        _upgrade(targets, site, "coordinators first", list)
        _upgrade(targets, site, "coordinators last", reversed)
    targets.finish()


if __name__ == "__main__":
    main()
