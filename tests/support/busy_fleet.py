"""A simulated fleet that is busy and keeps changing. Each verdict is scored against what was really done.

Faults are drawn from both sides of every threshold. Which verdicts they allow, and which they require, is
taken from docs/guides/failure-detection.md, and not from the detector's constants.
"""

import itertools
import math
import random
from collections import Counter
from dataclasses import dataclass, field

from huygens._units import SECOND
from huygens.core.protocol.messages import Command
from huygens.sim.world import Setup
from support.fast_world import FastWorld

# Each of these evicts a host or pages a person.
VERDICTS = {"host_down", "host_left", "host_degraded", "host_restarted", "network_down", "partition"}
_SIZES = 4, 5, 5, 6, 7, 10, 12
_SETTLE_S, _CALM_S = 10, 12
_UPSET_EVERY_S = 40  # for each host
_MIN_OUTAGE_S = 0.3  # a shorter one is never host_down
_SHUTDOWN_S = 120
_FOUND_WITHIN_S = 5
_LATE_S = 3  # by which a verdict may follow the end of its fault


@dataclass
class Score:
    host_s: float = 0.0
    upsets: Counter = field(default_factory=Counter)
    opened: Counter = field(default_factory=Counter)
    false: list = field(default_factory=list)
    deaths: int = 0
    missed: list = field(default_factory=list)
    blind: int = 0  # verdicts from a firewall that closed just before a daemon died, which the manual admits

    def add(self, other):
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass
class _Truth:
    kinds: tuple
    host: str | None
    start_s: float
    end_s: float = math.inf


class BusyFleet:
    """Each upset is a generator, which yields the seconds until its next step."""

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        size, self._subnets = rng.choice(_SIZES), rng.choice([0, 0, 1])
        setup = Setup(seed=seed, hosts=size + 1, coordinators=2 if size < 7 else 3, subnets=self._subnets)
        self.world = world = FastWorld(setup, start=False)
        world.network.loss = rng.choice([0.0, 0.001, 0.01])
        *self._members, self._spare = world.hosts
        self._coordinators = set(self._members[: setup.coordinators])
        self._at_once = max(size // 3, 1)
        self._busy, self._steps, self._numbers = set(), [], itertools.count(1)
        self._truths, self._outages, self._seen, self._cursors = [], [], {}, {}
        self.score, self.diary, self._seed = Score(), [], seed
        world.hosts[self._spare].is_on = False
        for name in self._members:
            world.run(rng.uniform(0, 0.1))
            world.start(name)

    def run(self, host_s):
        world, size = self.world, len(self._members)
        self._run(_SETTLE_S)
        end_s = world.now_s + host_s / size
        due_s = world.now_s
        while world.now_s < end_s or self._steps:
            if due_s <= world.now_s < end_s:
                self._begin()
                due_s = world.now_s + self._rng.expovariate(size / _UPSET_EVERY_S)
            self._steps.sort(key=lambda step: step[0])
            next_s = min([due_s if world.now_s < end_s else math.inf, *(step[0] for step in self._steps[:1])])
            self._run(min(next_s - world.now_s, 1.0))
            while self._steps and self._steps[0][0] <= world.now_s + 1e-6:
                self._step(*self._steps.pop(0)[1:])
                self._steps.sort(key=lambda step: step[0])
        self._run(_CALM_S)
        return self.score

    def _run(self, seconds):
        self.world.run(max(seconds, 1e-6))
        for name, host in self.world.hosts.items():
            if not host.daemon:
                continue
            self.score.host_s += seconds
            log = host.agent.replica.events
            if self._cursors.get(name) != log.cursor:
                self._cursors[name] = log.cursor
                for event in log.saved().events:
                    if event.incident not in self._seen:
                        self._judge(name, event)

    def _judge(self, witness, event):
        now_s = self.world.now_s
        self._seen[event.incident] = now_s, event
        self.score.opened[str(event.kind)] += 1
        self.diary.append(
            (
                now_s,
                f"-> {event.kind} {event.host} {event.network} on {witness}: {event.evidence.get('summary')}",
            )
        )
        if event.kind not in VERDICTS:
            return
        current = [each for each in self._truths if each.start_s <= now_s <= each.end_s + _LATE_S]
        if event.kind == "partition":
            cut_off = {each.host for each in current if "silent" in each.kinds}
            is_true = witness in cut_off or len(cut_off) >= min(3, len(self._members) / 2)
        else:
            allowed = {kind for each in current if each.host == event.host for kind in each.kinds}
            is_blind = event.kind == "host_down" and "blind" in allowed
            is_true = event.kind in allowed or is_blind
            self.score.blind += is_blind
        if not is_true:
            self.score.false.append(f"seed {self._seed}, {now_s:.1f} s: {self.diary[-1][1]}")

    def _begin(self):
        free = [each for each in self._members if each not in self._busy]
        if len(self._busy & self._coordinators) == len(self._coordinators) // 2:
            free = [each for each in free if each not in self._coordinators]
        if len(self._busy) >= self._at_once or None in self._busy:
            return
        upsets = [self._restart, self._freeze, self._full_link, self._full_link, self._loss, self._outage]
        upsets += [
            self._path_cut,
            self._firewall,
            self._shutdown,
            self._death,
            self._new_address,
            self._churn,
        ]
        upsets += [self._nic_cut, self._switch_cut] * self._subnets
        name, upset = self._rng.choice(free), self._rng.choice(upsets)
        if upset == self._switch_cut:
            name = None
        if (name is None and self._busy) or (
            upset == self._churn and (name in self._coordinators or not self._spare)
        ):
            return
        self._busy.add(name)
        self.score.upsets[upset.__name__.strip("_")] += 1
        self._step(name, upset(name))

    def _step(self, name, upset):
        if (seconds := next(upset, None)) is None:
            self._busy.discard(name)
        else:
            self._steps.append((self.world.now_s + seconds, name, upset))

    def _between(self, low, high):
        return math.exp(self._rng.uniform(math.log(low), math.log(high)))

    def _note(self, words):
        self.diary.append((self.world.now_s, words))

    def _allow(self, name, *kinds, seconds=math.inf):
        self._truths.append(_Truth(kinds, name, self.world.now_s, self.world.now_s + seconds))
        return self._truths[-1]

    def _set_loss(self, pairs, loss, networks=None):
        for ends in pairs:
            for network in networks or range(1 + self._subnets):
                self.world.path(*ends, network).loss = loss

    def _pairs(self, name, direction="both"):
        others = [each for each in self.world.hosts if each != name]
        return [(name, each) for each in others] * (direction != "rx") + [(each, name) for each in others] * (
            direction != "tx"
        )

    def _note_outage(self, name, seconds):
        """Three in a minute are flapping, which lasts for a while."""
        now_s = self.world.now_s
        self._outages.append((name, now_s + seconds))
        if sum(each == name and now_s - ended_s < 62 for each, ended_s in self._outages) >= 3:
            self._allow(name, "host_degraded", seconds=seconds + 8)

    def _open_kinds(self, name):
        logs = [host.agent.replica.events for host in self.world.hosts.values() if host.daemon]
        return {each.kind for log in logs for each in log.open.values() if each.host == name}

    def _require(self, name, kinds, is_stopped):
        """A verdict that is still open from before will do, but a host that dies has not left."""
        earlier = {"host_down", "host_left"} if is_stopped else {"host_down"}
        wanted = {*kinds, *self._open_kinds(name) & earlier}
        self.score.deaths += 1
        yield _FOUND_WITHIN_S
        if not wanted & self._open_kinds(name):
            self.score.missed.append(f"seed {self._seed}, {self.world.now_s:.1f} s: no {kinds[0]} {name}")

    def _rejoin(self, name):
        """Its neighbours need a moment to check its kernel again."""
        self.world.start(name)
        yield 4

    def _restart(self, name):
        how, seconds = self._rng.choice(["stop", "kill"]), self._between(0.3, 20)
        self._note(f"{how} {name} for {seconds:.1f} s")
        self.world.save(name)
        getattr(self.world, how)(name)
        yield seconds
        yield from self._rejoin(name)

    def _freeze(self, name):
        self.world.freeze(name, seconds := self._between(0.05, 10))
        self._note(f"freeze {name} for {seconds:.2f} s")
        yield seconds + 1

    def _full_link(self, name):
        rng, network = self._rng, self._rng.randint(0, self._subnets)
        direction, full_ns = rng.choice(["rx", "tx"]), round(self._between(0.00015, 0.4) * SECOND)
        loss, is_in_host = (
            rng.choice([0.0, self._between(0.005, 0.25)]),
            direction == "tx" and rng.random() < 0.5,
        )
        seconds, is_slow = self._between(2, 40), rng.random() < 0.5
        if loss > 0.17 and not is_slow:
            self._allow(name, "host_degraded", seconds=seconds + 8)
        shape = {
            "is_slow": is_slow,
            "back_off": rng.uniform(0.02, 0.3),
            "period_ns": round(self._between(0.01, 3) * SECOND),
        }
        self._note(f"fill {name} {direction} on {network}: {full_ns} ns, {loss:.1%}, {is_in_host}, {shape}")
        self.world.fill(name, direction, full_ns, loss, network, is_in_host=is_in_host, **shape)
        yield seconds
        self.world.fill(name, direction, 0, network=network)

    def _loss(self, name):
        loss, direction = self._between(0.002, 0.7), self._rng.choice(["tx", "rx", "both"])
        seconds, pairs = self._between(1, 30), self._pairs(name, direction)
        self._note(f"lose {loss:.1%} {name} {direction} for {seconds:.1f} s")
        if loss + self.world.network.loss >= 0.015:
            self._allow(name, "host_degraded", seconds=seconds + 8)
        if loss >= 0.3:  # it may hear no leader for a while, and say so itself
            self._allow(name, "silent", seconds=seconds)
        self._set_loss(pairs, loss, [0])
        yield seconds
        self._set_loss(pairs, 0.0, [0])
        yield 1

    def _outage(self, name):
        seconds = self._between(0.05, 3)
        self._note(f"cut off {name} for {seconds:.2f} s")
        self._allow(name, "silent", *["host_down"] * (seconds >= _MIN_OUTAGE_S), seconds=seconds)
        self._note_outage(name, seconds)
        self._set_loss(self._pairs(name), 1.0)
        yield seconds
        self._set_loss(self._pairs(name), 0.0)
        yield 2

    def _path_cut(self, name):
        other = self._rng.choice([each for each in self._members if each != name])
        seconds, pairs = self._between(0.2, 15), [(name, other), (other, name)]
        self._note(f"cut {name} from {other} for {seconds:.1f} s")
        self._set_loss(pairs, 1.0)
        yield seconds
        self._set_loss(pairs, 0.0)

    def _firewall(self, name):
        host, seconds = self.world.hosts[name], self._between(0.3, 8)
        host.tcp_firewall = self._rng.choice(["drop", "reject"])
        self._note(f"firewall {name}: {host.tcp_firewall}, and kill after {seconds:.1f} s")
        yield seconds
        truth = self._allow(name, "silent", *["blind"] * (seconds < 2))
        self.world.save(name)
        self.world.kill(name)
        yield self._between(1, 10)
        host.tcp_firewall, truth.end_s = None, self.world.now_s
        self._note_outage(name, 0)
        yield from self._rejoin(name)

    def _power_off(self, name, *kinds):
        truth = self._allow(name, "silent", *kinds)
        is_stopped = not self.world.hosts[name].daemon
        self.world.power_off(name)
        yield from self._require(name, kinds, is_stopped)
        yield self._between(1, 20)
        truth.end_s = self.world.now_s
        self._note_outage(name, 0)

    def _boot(self, name):
        self._allow(name, "host_restarted", seconds=5)
        self._note(f"boot {name}")
        yield from self._rejoin(name)

    def _shutdown(self, name):
        seconds = self._rng.uniform(100, 140) if self._rng.random() < 0.05 else self._between(0.01, 20)
        self._note(f"stop {name}, and power off after {seconds:.2f} s")
        self.world.stop(name)
        yield seconds
        kinds = ["host_left"] * (seconds < _SHUTDOWN_S + 2) + ["host_down"] * (seconds > _SHUTDOWN_S - 2)
        yield from self._power_off(name, *kinds)
        yield from self._boot(name)

    def _death(self, name):
        self._note(f"power off {name}")
        self.world.save(name)
        yield from self._power_off(name, "host_down")
        if self._rng.random() < 0.3:
            self.world.hosts[name].machine, self.world.hosts[name].saved_state = (
                f"new-{next(self._numbers)}",
                None,
            )
        yield from self._boot(name)

    def _new_ip(self, network):
        number = next(self._numbers)
        return f"10.{network}.{100 + number // 250}.{1 + number % 250}"

    def _new_address(self, name):
        network, seconds = self._rng.randint(0, self._subnets), self._rng.choice([0, self._between(0.1, 20)])
        old, new = self.world.hosts[name].ips[network], [self._new_ip(network)]
        self._note(f"give {name} {new}, and take {old} after {seconds:.1f} s")
        if seconds:
            self.world.readdress(name, old + new, network)
            yield seconds
        self.world.readdress(name, new, network)
        yield 4

    def _churn(self, name):
        """One host is shut down for good, and a new one joins, perhaps at its address."""
        world, spare, self._spare = self.world, self._spare, None
        self._note(f"replace {name} by {spare}")
        world.stop(name)
        yield self._between(0.01, 10)
        self._members.remove(name)
        yield from self._power_off(name, "host_left")
        if self._rng.random() < 0.5:
            ips = world.hosts[name].ips[0]
            world.readdress(name, [self._new_ip(0)])
            world.readdress(spare, ips)
        self._busy.add(spare)
        self._members.append(spare)
        world.hosts[spare].saved_state = None
        yield from self._boot(spare)
        self._busy.discard(spare)
        if self._rng.random() < 0.5:
            self._note(f"forget {name}")
            world.hosts[spare].node.ask(world.raw_ns(spare), Command(next(self._numbers), "forget", name))
        yield 1
        self._spare = name

    def _nic_cut(self, name):
        seconds = self._between(0.2, 20)
        self._note(f"cut {name} from its second network for {seconds:.1f} s")
        if seconds > 0.5:
            self._allow(name, "host_degraded", seconds=seconds + 3)
        self._note_outage(name, seconds)
        self._set_loss(self._pairs(name), 1.0, [1])
        yield seconds
        self._set_loss(self._pairs(name), 0.0, [1])
        yield 2

    def _switch_cut(self, _):
        seconds, pairs = self._between(0.2, 20), list(itertools.permutations(self.world.hosts, 2))
        self._note(f"cut the second network for {seconds:.1f} s")
        if seconds > 0.5:
            self._allow(None, "network_down", seconds=seconds + 3)
        for name in self._members:
            self._note_outage(name, seconds)
        self._set_loss(pairs, 1.0, [1])
        yield seconds
        self._set_loss(pairs, 0.0, [1])
        yield 2


def score(seed, host_s=3600):
    return BusyFleet(seed).run(host_s)
