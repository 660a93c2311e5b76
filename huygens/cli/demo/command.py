"""The demo's script: agree on time, measure delays, slow one direction of one path, and lose a host."""

import contextlib
import signal
import sys
import time
from collections.abc import Iterator
from statistics import median_high

import click
from rich.console import Console, RenderableType
from rich.live import Live

from huygens import HuygensError, Kind, Phase, State
from huygens._units import MS, format_duration
from huygens.cli import output
from huygens.cli.demo import scenes
from huygens.cli.demo.detour import Detour
from huygens.cli.demo.fleet import Glance, Host, fleet, glance

_SYNC_LIMIT_S = 25
_CALM_S = 8
_SLOW_S = 7
_LOST_LIMIT_S = 15
_LAST_PICTURE_S = 2
_HOLD_NS = 2 * MS
_FRAME_S = 0.25


def _delays(hosts: list[Host]) -> scenes.Matrix:
    """The last two seconds of every path, each from its receiver."""
    delays = {}
    for dst in hosts:
        for src in hosts:
            with contextlib.suppress(HuygensError, ValueError):
                delays[src.name, dst.name] = dst.client.delay(src.name, dst.name, window=2, timeout=0.05)
    return delays


def _spread_ns(glances: list[Glance]) -> int:
    errors_ns = [each.true_error_ns for each in glances]
    return max(errors_ns) - min(errors_ns)


class _Stage:
    """Redraws one screen on a terminal; elsewhere, prints a line a second and each act's last picture."""

    def __init__(self, hosts: list[Host], live: Live, *, quiet: bool) -> None:
        self._hosts, self._live, self._quiet = hosts, live, quiet
        self._started = time.monotonic()
        self.delays: scenes.Matrix = {}

    def act(
        self, caption: str, seconds: float, *, delays: bool = True, pair: tuple[str, str] | None = None
    ) -> Iterator[list[Glance]]:
        plain = not self._quiet and not self._live.console.is_terminal
        if plain:
            output.show(f"\n{caption}")
        end, next_second = time.monotonic() + seconds, 0.0
        parts: list[RenderableType] = []
        while (now := time.monotonic()) < end:
            glances = glance(self._hosts)
            if now >= next_second:
                next_second, self.delays = now + 1, _delays(self._hosts) if delays else {}
                if plain:
                    spread = format_duration(_spread_ns(glances))
                    output.show(f"  {now - self._started:3.0f} s   clocks differ by {spread}")
            parts = [scenes.clocks(glances)]
            parts += [scenes.matrix([host.name for host in self._hosts], self.delays)] if delays else []
            parts += [scenes.comparison(*pair, self.delays)] if pair else []
            if not self._quiet and not plain:
                title = f"{caption}  [{now - self._started:.0f} s]"
                self._live.update(scenes.frame(title, *parts), refresh=True)
            yield glances
            time.sleep(_FRAME_S)
        if plain and delays:
            output.show(*(piece for part in parts for piece in ("", part)))

    def show(self, caption: str, part: RenderableType, *, is_last: bool) -> None:
        if not self._quiet and self._live.console.is_terminal:
            self._live.update(scenes.frame(caption, part), refresh=True)
            time.sleep(_LAST_PICTURE_S * is_last)
        elif not self._quiet and is_last:
            output.show(f"\n{caption}", "", part)


def _lose(victim: Host, watcher: Host, stage: _Stage) -> list[scenes.News]:
    caption = f"4/4  {victim.name} goes silent, as if unplugged. A program on {watcher.name} watches."
    news: list[scenes.News] = []
    stage.show(caption, scenes.timeline(news), is_last=False)
    events = watcher.client.watch(watcher.client.snapshot().cursor, _LOST_LIMIT_S)
    cut_ns = time.monotonic_ns()
    with victim.unplugged(), contextlib.closing(events):
        for event in events:
            if event.host == victim.name and event.phase == Phase.OPENED:
                after_ns = time.monotonic_ns() - cut_ns
                news.append(scenes.News(after_ns, event.kind, event.host, event.evidence["summary"]))
                stage.show(caption, scenes.timeline(news), is_last=event.kind == Kind.HOST_DOWN)
                if event.kind == Kind.HOST_DOWN:
                    return news
    raise HuygensError(f"{victim.name} was not found to be down: this machine may be too busy")


def _perform(hosts: list[Host], stage: _Stage) -> scenes.Result:
    before_ns = _spread_ns(glance(hosts))
    caption = "1/4  Five real daemons start, on simulated clocks that disagree."
    for glances in stage.act(caption, _SYNC_LIMIT_S, delays=False):
        times = filter(None, (each.time for each in glances))
        timescales = [each.timescale for each in times if each.state == State.SYNCED]
        if len(timescales) == len(hosts) and len(set(timescales)) == 1:
            break
    else:
        raise HuygensError(f"the daemons did not sync: {'; '.join(hosts[0].client.status().problems)}")
    caption = "2/4  They share one timescale, so one-way delays can be measured."
    calm_ns = median_high(map(_spread_ns, stage.act(caption, _CALM_S)))
    src, dst = hosts[2], hosts[3]
    with contextlib.closing(Detour(dst.port, _HOLD_NS / 1e9)) as detour:
        src.set_detours({dst.port: detour.port})
        caption = f"3/4  Probes from {src.name} to {dst.name} now take a {_HOLD_NS // MS} ms detour."
        slowed_ns = median_high(map(_spread_ns, stage.act(caption, _SLOW_S, pair=(src.name, dst.name))))
        news = _lose(hosts[4], hosts[2], stage)
    there, back = stage.delays.get((src.name, dst.name)), stage.delays.get((dst.name, src.name))
    if not there or not back or there.p50_ns is None or back.p50_ns is None:
        raise HuygensError("no delays were measured on the slowed path: this machine may be too busy")
    return scenes.Result(before_ns, calm_ns, slowed_ns, there, back, news)


@click.command()
@output.json_option
def demo(as_json: bool) -> None:
    """Watch five daemons agree on time, on this machine.

    They are real huygensd processes exchanging real packets over loopback. Only their oscillators
    are simulated, so that the true error is known. It needs no root, touches no clock, takes about
    half a minute and leaves nothing behind.

    \b
    Example:
      huygens demo
    """
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    live = Live(console=Console(quiet=as_json), auto_refresh=False)
    with fleet() as hosts, live if live.console.is_terminal else contextlib.nullcontext():
        result = _perform(hosts, _Stage(hosts, live, quiet=as_json))
    if as_json:
        output.print_json(result)
    else:
        output.show(scenes.verdict(result))
