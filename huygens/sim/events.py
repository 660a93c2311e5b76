"""What can happen in a scenario. Each kind is an [[event]] table in a scenario file."""

import functools
import itertools
import math
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta

from huygens._units import SECOND
from huygens.core.arrays import Ints
from huygens.sim import clocks
from huygens.sim.network import Delay, LinkFault, Load, Share
from huygens.sim.world import World

MAX_SECONDS = 3600
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
Ppm = Annotated[float, Meta(ge=-1000, le=1000)]
Names = Annotated[tuple[str, ...], Meta(min_length=1)]


class ScenarioEvent(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, tag_field="kind"):
    at_s: Seconds = 0.0
    for_s: Seconds = MAX_SECONDS

    def schedule(self, world: World) -> None:
        world.at(round(self.at_s * SECOND), functools.partial(self.begin, world))
        world.at(round((self.at_s + self.for_s) * SECOND), functools.partial(self.end, world))

    def begin(self, world: World) -> None:
        raise NotImplementedError

    def end(self, world: World) -> None:
        """A change to a clock is complete when it begins."""


class HostEvent(ScenarioEvent, frozen=True, kw_only=True):
    hosts: Names


class Ramp(HostEvent, frozen=True, tag="ramp"):
    ppm_per_s: Annotated[float, Meta(ge=-10, le=10)]

    def begin(self, world: World) -> None:
        ramp = clocks.ramp(self.at_s, self.ppm_per_s, self.for_s)
        for name in self.hosts:
            world.hosts[name].clocks.oscillator_faults.append(ramp)


class Slews(HostEvent, frozen=True, tag="slews"):
    ppm: Ppm
    every_s: Annotated[float, Meta(ge=0.05, le=MAX_SECONDS)] = 1.0

    def begin(self, world: World) -> None:
        for name in self.hosts:
            slews = clocks.random_slews(world.spawn(), self.at_s, self.ppm, self.for_s, self.every_s)
            world.hosts[name].clocks.system_faults.append(slews)


class Step(HostEvent, frozen=True, tag="step"):
    size_ns: Annotated[int, Meta(ge=-(10**15), le=10**15)]

    def begin(self, world: World) -> None:
        for name in self.hosts:
            world.hosts[name].clocks.system_faults.append(clocks.step(self.at_s, self.size_ns))


class WrongStamps(HostEvent, frozen=True, tag="wrong_stamps"):
    size_ns: Annotated[int, Meta(ge=-SECOND, le=SECOND)]
    pattern: Literal["constant", "per_peer", "random"] = "constant"

    def begin(self, world: World) -> None:
        for name in self.hosts:
            world.hosts[name].noise.stamp_error = functools.partial(self._stamp_error, world.spawn(), {})

    def _stamp_error(
        self, rng: np.random.Generator, shares: dict[str, float], source: str, count: int
    ) -> Ints:
        if self.pattern == "random":
            return (self.size_ns * rng.uniform(-1, 1, count)).astype(np.int64)
        share = 1.0 if self.pattern == "constant" else shares.setdefault(source, rng.uniform(-1, 1))
        return np.full(count, round(self.size_ns * share))

    def end(self, world: World) -> None:
        for name in self.hosts:
            world.hosts[name].noise.stamp_error = None


class AsymmetricLinks(ScenarioEvent, frozen=True, tag="lopsided"):
    share: Share
    size_ns: Delay

    def begin(self, world: World) -> None:
        edges, rng = world.edges(), world.spawn()
        for index in rng.permutation(len(edges))[: math.ceil(self.share * len(edges))]:
            src, dst = rng.permutation(edges[index]).tolist()
            world.path(src, dst).extra_ns += self.size_ns
            world.at(round((self.at_s + self.for_s) * SECOND), functools.partial(self._fix, world, src, dst))

    def _fix(self, world: World, src: str, dst: str) -> None:
        world.path(src, dst).extra_ns -= self.size_ns


class Detour(HostEvent, frozen=True, tag="detour"):
    size_ns: Delay

    def begin(self, world: World) -> None:
        self._add(world, self.size_ns)

    def end(self, world: World) -> None:
        self._add(world, -self.size_ns)

    def _add(self, world: World, size_ns: int) -> None:
        for src, dst in itertools.product(self.hosts, world.hosts):
            world.path(src, dst).extra_ns += size_ns


class Congest(HostEvent, frozen=True, tag="congest"):
    load: Load

    def begin(self, world: World) -> None:
        for name in self.hosts:
            world.congest(name, self.load)

    def end(self, world: World) -> None:
        for name in self.hosts:
            world.congest(name, world.setup.fabric.load)


class Split(HostEvent, frozen=True, tag="split"):
    def begin(self, world: World) -> None:
        world.split(self.hosts)

    def end(self, world: World) -> None:
        world.split(self.hosts, 0.0)


class Kill(HostEvent, frozen=True, tag="kill"):
    def begin(self, world: World) -> None:
        for name in self.hosts:
            world.kill(name)

    def end(self, world: World) -> None:
        for name in self.hosts:
            world.start(name)


class BadLink(ScenarioEvent, frozen=True, kw_only=True, tag="bad_link"):
    hop: tuple[str, str]
    loss: Share = 0.0
    queue_ns: Delay = 0

    def __post_init__(self) -> None:
        if not self.loss and not self.queue_ns:
            raise ValueError("a `bad_link` needs `loss` or `queue_ns`")

    def begin(self, world: World) -> None:
        world.network.link_faults[self.hop] = LinkFault(self.loss, self.queue_ns)

    def end(self, world: World) -> None:
        if world.network.link_faults.get(self.hop) == LinkFault(self.loss, self.queue_ns):
            del world.network.link_faults[self.hop]  # unless a later event has taken its place


AnyEvent = Ramp | Slews | Step | WrongStamps | AsymmetricLinks | Detour | Congest | Split | Kill | BadLink
