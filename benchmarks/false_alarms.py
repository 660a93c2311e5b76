"""Gives well hosts every reason to be thought dead, in real time and simulated, and counts the verdicts."""

import itertools
import multiprocessing
import time
from collections import Counter

from benchmarks import report
from benchmarks.lab import Lab, isolated
from support import busy_fleet
from support.daemons import eventually, wait_synced
from support.watchers import Watcher

_HOSTS, _LOSS_PERCENT = 10, 1
_RESTART_EVERY_S = 10


def _show(title, heading, kinds):
    report.table(title, ["KIND", heading], [[kind, f"{count:,}"] for kind, count in kinds.most_common()])


def soak(targets, minutes):
    """It ends with a real cut: a detector that had stopped working would have no false alarms either."""
    with isolated() as (network, fleet):
        lab = Lab(network, fleet, _HOSTS, 1, minutes * 60 + 120)
        wait_synced(lab.daemons)
        eventually(lab.daemons[2].client.snapshot)
        lab.congest(minutes * 60 + 30)
        lab.occupy_cores(minutes * 60 + 30)
        for daemon in lab.daemons:
            network.drop(daemon.name, f"numgen random mod 100 < {_LOSS_PERCENT}")
        with Watcher(lab.daemons[2].client) as watcher:
            started, restarts = time.monotonic(), 0
            for turn, daemon in enumerate(itertools.cycle(lab.daemons)):
                time.sleep(_RESTART_EVERY_S)
                if (elapsed_s := time.monotonic() - started) >= minutes * 60:
                    break
                daemon.kill() if turn // _HOSTS % 2 else daemon.stop()
                daemon.start()
                restarts += 1
                if restarts % 12 == 0:
                    report.progress(
                        f"soak: {elapsed_s / 60:.0f} of {minutes:g} min, {len(watcher.opened())} incidents"
                    )
            kinds, cut = Counter(each.kind.value for each in watcher.opened()), time.monotonic()
            network.unplug("h7")
            _, span_s = watcher.wait_for("host_down", "h7", since=cut)
    hours = _HOSTS * elapsed_s / 3600
    title = f"{hours:.1f} host-hours with busy cores, congestion, loss and {restarts} restarts (measured)"
    _show(title, "OPENED", kinds)
    errors = Counter(type(each).__name__ for each in watcher.errors)
    report.progress(f"the watcher, whose own daemon restarted too, resumed after {dict(errors)}")
    false = sum(kinds[each] for each in busy_fleet.VERDICTS)
    targets.check(f"false verdicts in {minutes:g} minutes", "none", str(false), not false)
    targets.check(
        "gaps that could hide one", "none", str(errors["CursorExpired"]), not errors["CursorExpired"]
    )
    targets.check("a real cut under that load", "is found", f"{span_s:.2f} s", span_s < 20)


def simulate(targets, seeds):
    total = busy_fleet.Score()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for count, score in enumerate(pool.imap(busy_fleet.score, seeds), 1):
            total.add(score)
            for line in score.false + score.missed:
                report.progress(line)
            if count % 50 == 0:
                report.progress(
                    f"{total.host_s / 3600:.0f} host-hours: {len(total.false)} false, "
                    f"{len(total.missed)} missed of {total.deaths}"
                )
    hours = f"{total.host_s / 3600:,.0f} host-hours"
    _show(f"{total.upsets.total():,} upsets in {hours} (simulated)", "TIMES", total.upsets)
    _show("The incidents", "OPENED", total.opened)
    report.progress(f"{total.blind} host_down came of a firewall that closed under 2 s before a daemon died")
    targets.check(f"other false verdicts in {hours}", "none", str(len(total.false)), not total.false)
    found = total.deaths - len(total.missed)
    targets.check("deaths and shutdowns found", f"{total.deaths:,}", f"{found:,}", not total.missed)
