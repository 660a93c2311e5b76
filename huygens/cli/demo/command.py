"""The demo's script: agree on time, measure delays, slow one direction of one path, and lose a host."""

import contextlib
import os
import shlex
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median_high

import click
from rich.console import Console, RenderableType
from rich.live import Live

from huygens import Client, HuygensError, Kind, Phase, State
from huygens._units import MS, format_duration
from huygens.cli import output
from huygens.cli.demo import keeper, screen
from huygens.cli.demo.delay_relay import DelayRelay
from huygens.cli.demo.fleet import NAMES, DemoHost, HostReading, fleet, read_hosts

_SYNC_LIMIT_S = 25
_SYNCED_S = 8
_SLOW_S = 7
_LOST_LIMIT_S = 15
_LAST_FRAME_S = 2
_HOLD_NS = 2 * MS
_FRAME_S = 0.25


def _delays(hosts: list[DemoHost]) -> screen.Matrix:
    """The last two seconds of every path, each from its receiver."""
    delays = {}
    for dst in hosts:
        for src in hosts:
            with contextlib.suppress(HuygensError, ValueError):
                delays[src.name, dst.name] = dst.client.delay(src.name, dst.name, window=2, timeout=0.05)
    return delays


def _spread_ns(readings: list[HostReading]) -> int:
    errors_ns = [each.true_error_ns for each in readings]
    return max(errors_ns) - min(errors_ns)


class _Display:
    """Redraws one screen on a terminal; elsewhere, prints a line a second and each step's last frame."""

    def __init__(self, hosts: list[DemoHost], live: Live, *, quiet: bool) -> None:
        self._hosts, self._live, self._quiet = hosts, live, quiet
        self._started = time.monotonic()
        self.delays: screen.Matrix = {}

    def run_step(
        self, caption: str, seconds: float, *, delays: bool = True, pair: tuple[str, str] | None = None
    ) -> Iterator[list[HostReading]]:
        plain = not self._quiet and not self._live.console.is_terminal
        if plain:
            output.show(f"\n{caption}")
        end, next_second = time.monotonic() + seconds, 0.0
        parts: list[RenderableType] = []
        while (now := time.monotonic()) < end:
            readings = read_hosts(self._hosts)
            if now >= next_second:
                next_second, self.delays = now + 1, _delays(self._hosts) if delays else {}
                if plain:
                    spread = format_duration(_spread_ns(readings))
                    output.show(f"  {now - self._started:3.0f} s   clocks differ by {spread}")
            parts = [screen.clocks(readings)]
            parts += [screen.matrix([host.name for host in self._hosts], self.delays)] if delays else []
            parts += [screen.comparison(*pair, self.delays)] if pair else []
            if not self._quiet and not plain:
                title = f"{caption}  [{now - self._started:.0f} s]"
                self._live.update(screen.frame(title, *parts), refresh=True)
            yield readings
            time.sleep(_FRAME_S)
        if plain and delays:
            output.show(*(item for part in parts for item in ("", part)))

    def show(self, caption: str, part: RenderableType, *, is_last: bool) -> None:
        if not self._quiet and self._live.console.is_terminal:
            self._live.update(screen.frame(caption, part), refresh=True)
            time.sleep(_LAST_FRAME_S * is_last)
        elif not self._quiet and is_last:
            output.show(f"\n{caption}", "", part)


def _unplug(target: DemoHost, watcher: DemoHost, display: _Display) -> list[screen.Detection]:
    caption = f"4/4  {target.name} goes silent, as if unplugged. A program on {watcher.name} watches."
    detections: list[screen.Detection] = []
    display.show(caption, screen.timeline(detections), is_last=False)
    events = watcher.client.watch(watcher.client.snapshot().cursor, _LOST_LIMIT_S)
    cut_ns = time.monotonic_ns()
    with target.unplugged(), contextlib.closing(events):
        for event in events:
            if event.host == target.name and event.phase == Phase.OPENED:
                after_ns = time.monotonic_ns() - cut_ns
                detections.append(
                    screen.Detection(after_ns, event.kind, event.host, event.evidence["summary"])
                )
                display.show(caption, screen.timeline(detections), is_last=event.kind == Kind.HOST_DOWN)
                if event.kind == Kind.HOST_DOWN:
                    return detections
    raise HuygensError(f"{target.name} was not found to be down: this machine may be too busy")


def _run_steps(hosts: list[DemoHost], display: _Display) -> screen.Result:
    before_ns = _spread_ns(read_hosts(hosts))
    caption = "1/4  Five real daemons start, on simulated clocks that disagree."
    for readings in display.run_step(caption, _SYNC_LIMIT_S, delays=False):
        times = filter(None, (each.time for each in readings))
        timescales = [each.timescale for each in times if each.state == State.SYNCED]
        if len(timescales) == len(hosts) and len(set(timescales)) == 1:
            break
    else:
        raise HuygensError(f"the daemons did not sync: {'; '.join(hosts[0].client.status().problems)}")
    caption = "2/4  They share one timescale, so one-way delays can be measured."
    synced_ns = median_high(map(_spread_ns, display.run_step(caption, _SYNCED_S)))
    src, dst = hosts[2], hosts[3]
    with contextlib.closing(DelayRelay(dst.port, _HOLD_NS / 1e9)) as relay:
        src.set_detours({dst.port: relay.port})
        caption = f"3/4  Probes from {src.name} to {dst.name} now take a {_HOLD_NS // MS} ms detour."
        slowed_ns = median_high(
            map(_spread_ns, display.run_step(caption, _SLOW_S, pair=(src.name, dst.name)))
        )
        detections = _unplug(hosts[4], hosts[2], display)
    there, back = display.delays.get((src.name, dst.name)), display.delays.get((dst.name, src.name))
    if not there or not back or there.p50_ns is None or back.p50_ns is None:
        raise HuygensError("no delays were measured on the slowed path: this machine may be too busy")
    return screen.Result(before_ns, synced_ns, slowed_ns, there, back, detections)


def _program() -> str:
    """As it can be typed: a virtual environment may not be on the path."""
    own, found = Path(sys.executable).with_name("huygens"), shutil.which("huygens")
    return "huygens" if not own.exists() or (found and own.samefile(found)) else shlex.quote(str(own))


def _keep() -> None:
    keeper.launch()
    for name in NAMES:
        keeper.ask(f"replug {name}")
    first, second, last = NAMES[0], NAMES[1], NAMES[-1]
    for name in NAMES:
        Client(keeper.folder() / name / "run").wait_sync(_SYNC_LIMIT_S)
    path = "" if _program() == "huygens" else f' PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"'
    place = f" TMPDIR={shlex.quote(str(keeper.folder().parent))}" if "TMPDIR" in os.environ else ""
    click.echo(f"""\
Five daemons run in the background, on simulated clocks, for {keeper.LIFETIME_H} hours. First paste this:

  export HUYGENS_RUN_DIR={shlex.quote(str(keeper.folder() / first / "run"))}{path}{place}

Look at them:

  huygens top
  huygens peers
  huygens delay {second} {last}

Break a host, see it named, and bring it back:

  huygens demo --unplug {last}
  huygens watch --timeout 3
  huygens demo --replug {last}

Stop them, and remove their files:

  huygens demo --stop""")


@click.command()
@click.option("--keep", is_flag=True, help="Leave the daemons running for you to try, in place of the show.")
@click.option("--unplug", type=click.Choice(NAMES), help="Make a host of the kept fleet go silent.")
@click.option("--replug", type=click.Choice(NAMES), help="Bring it back.")
@click.option("--stop", is_flag=True, help="Stop the kept fleet.")
@output.json_option
def demo(keep: bool, unplug: str | None, replug: str | None, stop: bool, as_json: bool) -> None:
    """Watch five daemons agree on time, on this machine.

    They are real huygensd processes exchanging real packets over loopback. Only their oscillators
    are simulated, so that the true error is known. It needs no root, touches no clock, takes about
    half a minute and leaves nothing behind.

    \b
    Examples:
      huygens demo
      huygens demo --keep
    """
    if sum(map(bool, (keep, unplug, replug, stop, as_json))) > 1:
        raise click.UsageError("Give only one of the options.")
    if keep:
        _keep()
    elif unplug or replug:
        keeper.ask(f"unplug {unplug}" if unplug else f"replug {replug}")
        click.echo(f"{unplug} is silent." if unplug else f"{replug} is running.")
    elif stop:
        keeper.ask("stop")
        click.echo("The daemons have stopped, and their files are removed.")
    else:
        _show(as_json=as_json)


def _show(*, as_json: bool) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    live = Live(console=Console(quiet=as_json), auto_refresh=False)
    with fleet() as hosts, live if live.console.is_terminal else contextlib.nullcontext():
        result = _run_steps(hosts, _Display(hosts, live, quiet=as_json))
    if as_json:
        output.print_json(result)
    else:
        output.show(screen.summary(result), f"\nFor a mesh to try yourself: {_program()} demo --keep")
