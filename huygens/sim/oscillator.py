"""A crystal's frequency over time: white, flicker and random-walk noise, and steps in its temperature."""

from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from huygens._units import MS, SECOND
from huygens.core.arrays import Floats

GRID_NS = 50 * MS
_GRID_S = GRID_NS / SECOND
_CHUNK = 400  # grid points generated at a time
# Equal noise in bands that are a factor of four apart adds up to a flat Allan deviation, which is their own.
_FLICKER_LAGS_S = 0.25 * 4.0 ** np.arange(7)
_THERMAL_LAGS_S = 10, 60  # of a crystal behind the air around it

Ppb = Annotated[float, Meta(ge=0, le=1000)]


class Oscillators(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The levels of noise are assumed, and are those of plain crystals."""

    frequency_ppm: Annotated[float, Meta(ge=0, le=500)] = 20.0  # each starts within this of the truth
    white_ppb: Ppb = 0.5  # the Allan deviation at one second
    flicker_ppb: Ppb = 1.0  # likewise, at any interval
    wander_ppb: Ppb = 1.2  # per root second
    step_ppb: Ppb = 15.0  # the rms of a thermal step, as when a job starts or a fan speeds up
    step_every_s: Annotated[float, Meta(ge=1, le=1e6)] = 200.0
    spread: Annotated[float, Meta(ge=1, le=100)] = (
        3.0  # each host's four levels are within this factor of those
    )
    thermal_ppm: Annotated[float, Meta(ge=0, le=100)] = 0.0  # each swings this far, in its own phase
    thermal_period_s: Annotated[float, Meta(ge=1, le=1e6)] = 600.0


class _Lags:
    """First-order low-pass filters, a row each, that take a chunk at a time."""

    def __init__(self, lags_s: Floats, start: Floats) -> None:
        self.kept, self._last = np.exp(-_GRID_S / lags_s)[:, None], start[:, None]
        self._decays = self.kept ** np.arange(1, _CHUNK + 1)

    def take(self, added: Floats) -> Floats:
        values: Floats = self._decays * (self._last + (added / self._decays).cumsum(axis=1))
        self._last = values[:, -1:]
        return values


class Oscillator:
    def __init__(self, rng: np.random.Generator, kind: Oscillators) -> None:
        levels = np.array([kind.white_ppb, kind.flicker_ppb, kind.wander_ppb, kind.step_ppb])
        self._white, self._flicker, self._wander, self._step = levels * kind.spread ** rng.uniform(-1, 1, 4)
        self._rng, self._step_chance = rng, _GRID_S / kind.step_every_s
        self._walk_ppb, self._heat_ppb = rng.uniform(-1000, 1000) * kind.frequency_ppm, 0.0
        self._bands = _Lags(_FLICKER_LAGS_S, rng.normal(size=len(_FLICKER_LAGS_S)))
        self._crystal = _Lags(rng.uniform(*_THERMAL_LAGS_S, 1), np.zeros(1))
        self._phase_ns = np.zeros(1)

    def phase_ns(self, points: int) -> Floats:
        """How far it is ahead of true time, every GRID_NS from 0. There may be more points."""
        while len(self._phase_ns) < points:
            gains_ns = (self._next_ppb() * _GRID_S).cumsum()
            self._phase_ns = np.append(self._phase_ns, self._phase_ns[-1] + gains_ns)
        return self._phase_ns

    def _next_ppb(self) -> Floats:
        rng, bands, crystal = self._rng, self._bands, self._crystal
        white = rng.normal(0, self._white / _GRID_S**0.5, _CHUNK)
        flicker = bands.take(rng.normal(size=(len(bands.kept), _CHUNK)) * np.sqrt(1 - bands.kept**2))
        walk = self._walk_ppb + rng.normal(0, self._wander * _GRID_S**0.5, _CHUNK).cumsum()
        steps = rng.normal(0, self._step, _CHUNK) * (rng.random(_CHUNK) < self._step_chance)
        heat = self._heat_ppb + steps.cumsum()
        self._walk_ppb, self._heat_ppb = walk[-1], heat[-1]
        ppb: Floats = (
            white + self._flicker * flicker.sum(axis=0) + walk + crystal.take(heat * (1 - crystal.kept))[0]
        )
        return ppb
