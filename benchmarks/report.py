"""Progress, tables, plots and the verdict on each target."""

import sys
import time
from pathlib import Path

import matplotlib

from huygens.cli import output

matplotlib.use("agg")
from matplotlib import pyplot

FOLDER = Path("build/benchmarks")
_STARTED = time.monotonic()


def progress(words):
    minutes, seconds = divmod(round(time.monotonic() - _STARTED), 60)
    print(f"[{minutes:2}:{seconds:02}] {words}", file=sys.stderr, flush=True)


def table(title, headings, rows, words=1):
    output.show(f"\n{title}", output.table(headings, rows, words), "")


def figure(columns=1, width=7.0):
    drawing, axes = pyplot.subplots(1, columns, figsize=(width, 3.4), layout="constrained", squeeze=False)
    for each in axes[0]:
        each.spines[["top", "right"]].set_visible(False)
    return drawing, axes[0]


def save(drawing, name):
    FOLDER.mkdir(parents=True, exist_ok=True)
    drawing.savefig(FOLDER / f"{name}.png", dpi=120)
    progress(f"drew {FOLDER / name}.png")


class Targets:
    def __init__(self):
        self._rows = []

    def check(self, what, target, figure, met):
        self._rows.append([what, str(target), str(figure), "met" if met else "MISSED"])

    def finish(self):
        table("Targets", ["WHAT", "TARGET", "REACHED", ""], self._rows, 4)
        sys.exit(any(row[-1] != "met" for row in self._rows))
