"""Draws a fleet and its faults from a seed, and schedules them in a simulated world."""

import functools
import itertools
from collections import Counter

import numpy as np

from huygens._units import MS, SECOND, US
from huygens.sim import clocks
from huygens.sim.network import Fabric
from huygens.sim.oscillator import Oscillators
from huygens.sim.world import Setup, World

KINDS = (
    "restart",
    "outage",
    "leave",
    "join",
    "flap",
    "split",
    "pause",
    "clone",
    "warm",
    "slew",
    "step",
    "lie",
    "unvouched",
)
_CLAIM_S = 0.25


def _spread(rng, least, most):
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


class Faults:
    def __init__(self, seed):
        rng = self.rng = np.random.default_rng(seed)
        self.story, self.counts = [], Counter()
        count = int(rng.choice([3, 4, 5, 6, 7, 11], p=[0.2, 0.25, 0.25, 0.2, 0.07, 0.03]))
        coordinators, site_ns = int(rng.integers(1, 4)), round(_spread(rng, 200 * US, 60 * MS))
        references = (
            None if rng.random() < 0.7 else tuple(f"h{each + 1}" for each in rng.permutation(count)[:2])
        )
        fabric = Fabric(
            sites=int(rng.choice([1, 1, 2, 3])),
            site_ns=site_ns,
            site_spread_ns=round(rng.choice([0.02, 1.5]) * site_ns),
            site_jitter_ns=round(_spread(rng, 100, 50 * US)),
            loss=float(rng.choice([0, 0, 0.01])),
        )
        oscillators = Oscillators(frequency_ppm=80, wander_ppb=_spread(rng, 0.5, 30), thermal_ppm=1)
        setup = Setup(seed, count + 3, coordinators, references, fabric=fabric, oscillators=oscillators)
        world = self.world = World(setup, start=False)
        self.members, self.spares = list(world.hosts)[:count], list(world.hosts)[count:]
        self.coordinators = self.members[:coordinators]
        self.references = list(references or self.coordinators)
        self.far_ns = 2 * (site_ns + fabric.site_spread_ns) * (fabric.sites > 1) + MS
        self.note(f"{count} hosts, {coordinators} coordinators, references {self.references}, {fabric}")
        self.stated_ns, self.lying, self.unvouched_names = {}, Counter(), Counter()
        for name in self.references:
            host, self.stated_ns[name] = world.hosts[name], round(_spread(rng, 2 * US, 10 * MS))
            host.clocks.is_disciplined = True
            host.clocks.system_base_ns = setup.date_ns + round(rng.uniform(-1, 1) * self.stated_ns[name] / 2)
            self.note(f"{name} states {self.stated_ns[name]} ns")
        self.down, self.sides = Counter(self.members), []
        self.jumps = []  # each a host, and from when to when its oscillator stood still
        self.heard_s, self.misled_s = dict.fromkeys(self.references, 0.0), []
        self.end_s = 0.0
        for name in self.members:
            self.at(rng.uniform(0, 3), self.start, name)
        window_s = rng.uniform(5, 50)
        for _ in range(rng.integers(1, 7)):
            kind = str(rng.choice(KINDS))
            self.counts[kind] += 1
            getattr(self, kind)(rng.uniform(0, window_s) + 8 * (rng.random() < 0.8))
        self.at(0, self.claim)

    def note(self, words):
        self.story.append(words)

    def at(self, seconds, call, *arguments):
        self.end_s = max(self.end_s, seconds)
        self.world.at(round(seconds * SECOND), functools.partial(call, *arguments))

    def pick(self, names):
        return str(self.rng.choice(names))

    def start(self, name):
        world, host = self.world, self.world.hosts[name]
        if world.now_ns < host.paused_until_ns:
            return self.at(host.paused_until_ns / SECOND + 0.1, self.start, name)
        self.down[name] -= 1
        if not self.down[name]:
            if not host.is_on:
                host.clocks.set_raw(world.now_ns, 30 * SECOND)
            world.start(name)
        return None

    def stop(self, name, how):
        self.down[name] += 1
        host = self.world.hosts[name]
        if how == "stop" and host.daemon and self.world.now_ns >= host.paused_until_ns:
            self.world.stop(name)
        else:
            (self.world.power_off if how == "power off" else self.world.kill)(name)

    def absence(self, name, at_s, for_s):
        how = self.pick(["stop", "kill", "power off"])
        self.note(f"{at_s:.1f} s: {how} {name}" + (f" for {for_s:.1f} s" if for_s else " for good"))
        self.at(at_s, self.stop, name, how)
        if for_s:
            self.at(at_s + for_s, self.start, name)

    def restart(self, at_s):
        for name in self.rng.permutation(self.members)[: self.rng.integers(1, len(self.members) + 1)]:
            self.absence(str(name), at_s + self.rng.uniform(0, 5), _spread(self.rng, 0.5, 40))

    def outage(self, at_s):
        for_s = _spread(self.rng, 3, 110)
        for name in self.coordinators:
            self.absence(name, at_s + self.rng.uniform(0, 2), for_s + self.rng.uniform(0, 5))

    def leave(self, at_s):
        """Under half of the hosts: more cannot be told from a split, and the rest then wait ten minutes."""
        plain = [each for each in self.members if each not in self.coordinators + self.references]
        if plain and 2 * (len(self.members) - 1) > len(self.world.hosts) - 3:
            self.members.remove(name := self.pick(plain))
            self.absence(name, at_s, None)

    def join(self, at_s):
        if self.spares:
            self.members.append(name := self.spares.pop())
            self.down[name] += 1
            self.note(f"{at_s:.1f} s: {name} joins")
            self.at(at_s, self.start, name)

    def flap(self, at_s):
        name, every_s = self.pick(self.members), self.rng.uniform(4, 20)
        for turn in range(self.rng.integers(2, 5)):
            self.absence(name, at_s + turn * every_s, self.rng.uniform(0.2, 0.8) * every_s)

    def split(self, at_s):
        side = {
            str(each)
            for each in self.rng.permutation(self.members)[: self.rng.integers(1, len(self.members))]
        }
        for_s = _spread(self.rng, 2, 100)
        self.note(f"{at_s:.1f} s: {sorted(side)} are cut off for {for_s:.1f} s")
        self.at(at_s, self.cut, self.sides.append, side)
        self.at(at_s + for_s, self.cut, self.sides.remove, side)

    def cut(self, change, side):
        change(side)
        for one, other in itertools.permutations(self.world.hosts, 2):
            self.world.path(one, other).loss = float(
                any((one in each) != (other in each) for each in self.sides)
            )

    def pause(self, at_s):
        name, for_s = self.pick(self.members), _spread(self.rng, 0.01, 60)
        self.note(f"{at_s:.1f} s: {name} is paused for {for_s:.2f} s")

        def begin():
            if self.world.now_ns >= self.world.hosts[name].paused_until_ns:
                self.world.pause(name, for_s)
                self.jumps.append((name, at_s, at_s + for_s))
                if name in self.references:  # until NTP notices, which it does at its next poll
                    noticed_s = at_s + for_s + self.rng.uniform(1, 20)
                    self.world.hosts[name].clocks.system_faults.append(clocks.step(noticed_s, for_s * SECOND))
                    self.lie_for(name, at_s, noticed_s)

        self.at(at_s, begin)
        self.end_s = max(self.end_s, at_s + for_s + 20 * (name in self.references))

    def clone(self, at_s):
        if not self.spares:
            return
        name, copy, for_s = self.pick(self.members), self.spares.pop(), _spread(self.rng, 5, 60)
        behind_ns = round(_spread(self.rng, 100 * US, 3 * SECOND))
        self.note(f"{at_s:.1f} s: {copy} is a clone of {name}, {behind_ns} ns behind, for {for_s:.1f} s")

        def begin():
            self.world.clone(name, copy, behind_ns)
            self.jumps.append((copy, at_s, at_s))
            if name in self.references:
                host = self.world.hosts[copy]
                host.clocks.is_disciplined, host.clocks.system_base_ns = True, self.world.setup.date_ns
                host.reference_error_ns = self.stated_ns[name]

        self.at(at_s, begin)
        self.at(at_s + for_s, self.world.power_off, copy)
        if self.rng.random() < 0.7:
            self.absence(name, at_s + self.rng.uniform(0, for_s), _spread(self.rng, 0.5, 10))

    def warm(self, at_s):
        """Within what the bound assumes, even if the same host is drawn again."""
        name, ppm = self.pick(self.members), self.rng.uniform(-1, 1) * 7 / self.counts["warm"] ** 2
        self.note(f"{at_s:.1f} s: the oscillator of {name} changes by {ppm:.1f} ppm")
        self.world.hosts[name].clocks.oscillator_faults.append(clocks.ramp(at_s, ppm / 5, 5))
        self.end_s = max(self.end_s, at_s + 5)

    def some_references(self):
        return self.references if self.rng.random() < 0.4 else [self.pick(self.references)]

    def slew(self, at_s):
        """The clock strays, or was wrong from the start, and NTP brings it back. It says so truthfully."""
        ppm, for_s = _spread(self.rng, 20, 2000) * self.rng.choice([-1, 1]), self.rng.uniform(3, 25)
        is_from_start = self.rng.random() < 0.5
        at_s = self.rng.uniform(0, 5) if is_from_start else at_s
        back_s = at_s + for_s * (not is_from_start)
        for name in self.some_references():
            self.note(f"{back_s:.1f} s: {name} is slewed back at {ppm:.0f} ppm for {for_s:.1f} s")
            away = clocks.step(-1, -ppm * for_s * 1000) if is_from_start else clocks.slew(at_s, -ppm, for_s)
            self.world.hosts[name].clocks.system_faults += [away, clocks.slew(back_s, ppm, for_s)]
        self.end_s = max(self.end_s, back_s + for_s)

    def displace(self, at_s, words):
        size_ns, for_s = (
            _spread(self.rng, 300 * US, self.rng.choice([15 * MS, 100 * SECOND])),
            _spread(self.rng, 3, 90),
        )
        size_ns, at_s = size_ns * self.rng.choice([-1, 1]), at_s * (self.rng.random() < 0.7)
        for name in (names := self.some_references()):
            self.note(f"{at_s:.1f} s: {name} steps by {size_ns:.0f} ns for {for_s:.1f} s, {words}")
            steps = clocks.step(at_s, size_ns), clocks.step(at_s + for_s, -size_ns)
            self.world.hosts[name].clocks.system_faults += steps
        self.end_s = max(self.end_s, at_s + for_s)
        return names, at_s, at_s + for_s

    def step(self, at_s):
        self.displace(at_s, "and admits it")

    def lie(self, at_s):
        names, from_s, until_s = self.displace(at_s, "and denies it")
        for name in names:
            self.lie_for(name, from_s, until_s)

    def lie_for(self, name, from_s, until_s):
        self.at(max(from_s - 1, self.world.now_s), self.lying.update, [name])
        self.at(until_s + 1, self.lying.subtract, [name])

    def unvouched(self, at_s):
        names, from_s, until_s = self.displace(at_s, "and nobody vouches for it")
        for name in names:
            self.at(max(from_s - 1, 0), self.unvouched_names.update, [name])
            self.at(until_s + 1, self.unvouched_names.subtract, [name])

    def wrong_ns(self, name):
        """The least and the most that a reference's clock is from UTC until its next claim."""
        world = self.world
        true_ns = world.now_ns + np.arange(6) * round(_CLAIM_S * SECOND / 5)
        wrong_ns = np.abs(world.hosts[name].clocks.read(true_ns)[1] - world.setup.date_ns - true_ns)
        return int(wrong_ns.min()), int(wrong_ns.max())

    def claim(self):
        """Sets what each reference says of its error, and notes when the truth cannot be told from that."""
        world, lies_ns, truths_ns = self.world, [], []
        for name in self.references:
            host, (least_ns, most_ns), stated_ns = (
                world.hosts[name],
                self.wrong_ns(name),
                self.stated_ns[name],
            )
            error_ns = stated_ns if self.lying[name] else max(stated_ns, most_ns + stated_ns // 2)
            host.reference_error_ns = None if self.unvouched_names[name] else error_ns
            is_running = host.daemon and world.now_ns >= host.paused_until_ns
            is_cloned = any(
                each.daemon and each.name == name and each is not host for each in world.hosts.values()
            )
            if not is_running or self.sides or is_cloned or host.reference_error_ns is None:
                self.heard_s[name] = np.inf
            else:
                self.heard_s[name] = min(self.heard_s[name], world.now_s)
            if host.reference_error_ns is None or not is_running:
                continue
            if most_ns > error_ns:
                lies_ns.append(least_ns - error_ns)
            elif world.now_s - self.heard_s[name] > 10:
                truths_ns.append(2 * error_ns)
        if lies_ns and (len(truths_ns) < len(lies_ns) or min(lies_ns) <= max(truths_ns) + 2 * self.far_ns):
            self.misled_s.append(world.now_s)
        world.at(world.now_ns + round(_CLAIM_S * SECOND), self.claim)
