"""Refreshes the screen and handles keys, even while the daemon is slow to answer."""

import contextlib
import os
import re
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from huygens import HuygensError
from huygens.cli.top.ranking import Ranking
from huygens.cli.top.screen import FIGURES, ViewState, draw

_HELP = "q quit   j k, space b, g G scroll   f figure   l links or hosts"
_KEY = re.compile(r"\x1b[\[O][0-9]*[A-Z~]|.", re.S)
_NAMED = {"A": "k", "B": "j", "5~": "b", "6~": " ", "H": "g", "1~": "g", "F": "G", "4~": "G"}
_REDRAW_S = 0.25
_STALE_S = 5


class _Fetcher:
    def __init__(self, fetch: Callable[[], Ranking], interval_s: float) -> None:
        self.latest: tuple[float, Ranking] | None = None
        self.error: str | None = None
        threading.Thread(target=self._run, args=(fetch, interval_s), daemon=True).start()

    def _run(self, fetch: Callable[[], Ranking], interval_s: float) -> None:
        while True:
            started = time.monotonic()
            try:
                ranking = fetch()
                self.latest, self.error = (time.monotonic(), ranking), None
            except HuygensError as error:
                self.error = str(error)
            # In a large mesh an answer is costly for the coordinator, so wait twice as long as it took.
            time.sleep(max(interval_s, 2 * min(time.monotonic() - started, _STALE_S)))


@contextlib.contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    tty.setcbreak(0)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal has gone
            termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _press(view: ViewState, key: str) -> None:
    key = _NAMED.get(key[2:], key)
    moves = {"j": 1, "k": -1, " ": view.rows, "b": -view.rows, "g": -view.first, "G": sys.maxsize}
    view.first += moves.get(key, 0)
    if key == "f":
        view.figure = FIGURES[(FIGURES.index(view.figure) + 1) % len(FIGURES)]
    elif key == "l":
        view.shows_links, view.first = not view.shows_links, 0


def _footer(fetcher: _Fetcher, interval_s: float) -> Text:
    age_s = time.monotonic() - fetcher.latest[0] if fetcher.latest else 0
    if fetcher.error or age_s > interval_s + _STALE_S:
        age = f"This is {age_s:.0f} s old: " if fetcher.latest else ""
        return Text(age + (fetcher.error or "waiting for huygensd"), "bold red")
    return Text(_HELP if fetcher.latest else "Asking huygensd...", "dim")


def watch(fetch: Callable[[], Ranking], view: ViewState, interval_s: float) -> None:
    console, fetcher = Console(), _Fetcher(fetch, interval_s)
    drawn: object = None
    with _single_keys(), Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            (width, height), latest, footer = console.size, fetcher.latest, _footer(fetcher, interval_s)
            if drawn != (shown := (width, height, latest and latest[0], footer.plain)):
                drawn, lines = shown, draw(latest[1], view, width, height - 1) if latest else []
                lines = [*lines, *(Text() for _ in range(height))][: height - 1]
                for line in (*lines, footer):
                    line.truncate(width, overflow="crop")
                live.update(Group(*lines, footer), refresh=True)
            if select.select([0], [], [], _REDRAW_S)[0]:
                for key in _KEY.findall(os.read(0, 256).decode(errors="replace")) or ["q"]:
                    if key in ("q", "\x04"):
                        return
                    _press(view, key)
                drawn = None
