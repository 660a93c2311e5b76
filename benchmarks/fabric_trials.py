"""Makes links of a modelled fabric bad, and scores the incidents against what was done."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks import fabric_voting
from support.fabric_model.mesh import Mesh
from support.fabric_model.traffic import log_uniform
from support.fabric_model.wiring import Shape

_ANSWERS = "inbound", "outbound", "loopback"
_WARM_S, _MIN_GAP_S, _MAX_GAP_S = 20, 10, 200
_RELATED_SHARE = 1 / 3  # of a trial's further links, that have a switch in common with its first


class Case(NamedTuple):
    kind: str
    seconds: int  # that each fault lasts
    trials: int  # on each fabric
    loss: tuple | None = None
    queue_ms: tuple | None = None


CASES = {
    "0.1 % loss": Case("fabric_degraded", 180, 2, loss=(0.001, 0.001)),
    "1 % loss": Case("fabric_degraded", 30, 6, loss=(0.01, 0.01)),
    "1 to 50 % loss": Case("fabric_degraded", 30, 6, loss=(0.01, 0.5)),
    "black hole": Case("fabric_down", 30, 2, loss=(1, 1)),
    "queue of 1 to 10 ms": Case("fabric_congested", 30, 2, queue_ms=(1, 10)),
}


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    waits_s: list = field(default_factory=list)
    voting: dict = field(default_factory=lambda: defaultdict(Counter))  # by epoch and threshold
    mistakes: list = field(default_factory=list)

    def add(self, other):
        self.counts.update(other.counts)
        self.waits_s += other.waits_s
        self.mistakes += other.mistakes
        for setting, counts in other.voting.items():
            self.voting[setting].update(counts)


def _mesh(seed):
    """The seed is a tuple, which ends with the fabric's number."""
    return Mesh(seed, Shape(answers=_ANSWERS[seed[-1] % len(_ANSWERS)]))


def _draw_links(rng, wiring):
    """Each tier is as likely as the other."""
    is_upper = rng.random() < 0.5
    tier = [each for each in wiring.links if ("core" in each.tail + each.head) == is_upper]
    first = tier[rng.integers(len(tier))]
    related = [each for each in wiring.links if {each.tail, each.head} & {first.tail, first.head}]
    pools = (related if rng.random() < _RELATED_SHARE else wiring.links for _ in range(rng.integers(3)))
    return sorted({first, *(pool[rng.integers(len(pool))] for pool in pools)})


def _judge(mesh, tally, kind=None, bad=(), start_s=0):
    """An incident is right if it has the fault's kind, and names only bad links that no other has named."""
    missing = set(bad)
    for at_s, incident in mesh.leader.opened:
        links = mesh.links_of(incident)
        is_right = incident.kind == kind and bool(links) and links <= missing
        tally.counts.update(named=1, right=int(is_right))
        if is_right:
            missing -= links
            tally.waits_s += [at_s - start_s] * len(links)
        else:
            tally.mistakes.append(f"wrong at {at_s} s: {mesh.gist(incident)}: {incident.evidence['summary']}")
    tally.counts.update(bad=len(bad), found=len(bad) - len(missing))
    tally.mistakes += [f"missed from {start_s} s: {each.tail} {each.head}" for each in sorted(missing)]
    mesh.leader.opened.clear()


def _vote(mesh, tally, bad, lossy_flows):
    for setting, links in fabric_voting.named(mesh.wiring, lossy_flows).items():
        right = len(links & set(bad))
        tally.voting[setting].update(named=len(links), right=right, bad=len(bad), found=right, epochs=1)


def _trial(mesh, tally, case):
    bad, leader = _draw_links(mesh.rng, mesh.wiring), mesh.leader
    sizes = (log_uniform(mesh.rng, each, len(bad)) if each else 0 for each in (case.loss, case.queue_ms))
    start_s = mesh.spoil([mesh.wiring.port_of[each] for each in bad], case.seconds, *sizes)
    mesh.run(start_s - leader.now_s + case.seconds + _MIN_GAP_S)
    while leader.log.open and leader.now_s < start_s + case.seconds + _MAX_GAP_S:
        mesh.run(1)
    tally.counts.update(trials=1, unresolved=len(leader.log.open))
    _judge(mesh, tally, case.kind, bad, start_s)
    _vote(mesh, tally, bad, mesh.lossy_flows[start_s + 1 :][: case.seconds])  # reports lag by a second


def faulty(seed, name):
    """Trials follow each other on one fabric, so each has the earlier ones in its history."""
    mesh, tally = _mesh(seed), Tally()
    mesh.run(_WARM_S)
    _judge(mesh, tally)
    for _ in range(CASES[name].trials):
        _trial(mesh, tally, CASES[name])
    return tally


def healthy(seed, seconds):
    mesh, tally, (epoch_s, _) = _mesh(seed), Tally(), fabric_voting.PUBLISHED
    mesh.run(seconds)
    _judge(mesh, tally)
    for start_s in range(0, seconds - epoch_s + 1, epoch_s):
        links = fabric_voting.ranked(mesh.wiring, mesh.lossy_flows[start_s : start_s + epoch_s])
        named = sum(share >= fabric_voting.PUBLISHED[1] for _, share in links)
        tally.voting[fabric_voting.PUBLISHED].update(named=int(named), epochs=1)
    tally.counts.update(host_s=seconds * len(mesh.wiring.hosts), sent=mesh.sent, lost=mesh.lost)
    return tally
