"""The paths of a FastWorld: which probes arrive, and how late. Nothing is drawn until somebody asks."""

import math
import random
from dataclasses import dataclass

from huygens.core.protocol.wire import ROUND_NS, TRAIN_LENGTH
from huygens.sim.network import PathFault

HOP_NS = 3000
_CALM_LOSS = 0.03  # below this a whole train is so seldom lost that the losses are only counted


@dataclass
class FullQueue:
    """A port that senders keep full. They back off when it overflows, and then fill it again."""

    full_ns: int
    loss: float  # of all packets; each is dropped while the queue is at its top
    since_ns: int
    back_off: float = 0.3
    period_ns: int = 137_000_000
    is_slow: bool = False  # it sends nothing on during a burst, so it drops all of it from some packet on
    is_in_host: bool = False  # and so before the transmit stamps

    def room(self, rng: random.Random) -> float:
        """For how many packets of a burst."""
        return rng.expovariate(self.loss) if self.is_slow and self.loss else math.inf

    def wait_ns(self, true_ns: int, rng: random.Random) -> int:
        """-1 if the packet is dropped."""
        top = min(2 * self.loss, 1.0)
        rise = (true_ns - self.since_ns) % self.period_ns / self.period_ns / (1 - top + 1e-9)
        wait_ns = round(self.full_ns * (1 - self.back_off * max(1 - rise, 0.0)))
        if wait_ns > true_ns - self.since_ns:  # slow start adds a second each second
            return max(true_ns - self.since_ns, 0)
        return -1 if rise >= 1 and rng.random() < self.loss / top else wait_ns


class Path:
    """One direction between two ports, until its faults next change."""

    def __init__(self, loss: float, fault: PathFault, queues: list[FullQueue], rng: random.Random) -> None:
        self.loss = 1 - (1 - loss) * (1 - fault.loss)
        self.delay_ns, self.mtu, self.queues, self._rng = HOP_NS + fault.extra_ns, fault.mtu, queues, rng
        self.shares_bursts = False  # with the other trains that its sender makes in each round
        self.is_calm = self.loss < _CALM_LOSS and not queues

    def carry(self, true_ns: int) -> tuple[int, int]:
        """The time spent in the sender and after it. The second is -1 if the packet is lost."""
        inside_ns, outside_ns = 0, self.delay_ns
        for queue in self.queues:
            if (wait_ns := queue.wait_ns(true_ns, self._rng)) < 0:
                return 0, -1
            inside_ns += wait_ns if queue.is_in_host else 0
            outside_ns += 0 if queue.is_in_host else wait_ns
        return inside_ns, -1 if self._rng.random() < self.loss else outside_ns

    def room(self) -> float:
        """For how many probes of the next train."""
        before = self._rng.randrange(5) * TRAIN_LENGTH if self.shares_bursts else 0
        return min((queue.room(self._rng) for queue in self.queues), default=math.inf) - before

    def count_lost(self, packets: int) -> int:
        lost = 0
        while (
            self.loss
            and (packets := packets - 1 - int(math.log1p(-self._rng.random()) / math.log1p(-self.loss))) >= 0
        ):
            lost += 1
        return lost


class Stream:
    """The probes from one address to another."""

    def __init__(self, true_ns: int) -> None:
        self.sender = ""
        self.path: Path | None = None  # None if they reach nobody
        self.stride = 0  # 0 if none are sent
        self.drawn = true_ns // ROUND_NS  # the last round that has been
        self.last = (
            self.taken
        ) = -1  # the last round in which one arrived, and the last that the receiver knows
        self.sent = self.arrived = self.cut_short = self.scattered = 0  # since the receiver last counted
        self.inside_ns, self.outside_ns = 0, HOP_NS  # of the last that arrived
        self.samples: list[tuple[int, int, int]] = []  # sent, arrived and place, on a path that is not calm

    def advance(self, true_ns: int) -> None:
        first, last, stride, path = self.drawn + 1, true_ns // ROUND_NS, self.stride, self.path
        if last < first:
            return
        self.drawn = last
        if not stride or not (trains := last // stride - (first - 1) // stride):
            return
        place, self.sent = self.sent, self.sent + trains * TRAIN_LENGTH
        if path and path.is_calm:
            lost = path.count_lost(trains * TRAIN_LENGTH)
            self.arrived, self.scattered = self.arrived + trains * TRAIN_LENGTH - lost, self.scattered + lost
            self.last, self.inside_ns, self.outside_ns = last - last % stride, 0, path.delay_ns
        elif path and path.loss < 1:
            for number in range(first + -first % stride, last + 1, stride):
                room = path.room()
                for step in range(TRAIN_LENGTH):
                    inside_ns, outside_ns = path.carry(number * ROUND_NS)
                    if outside_ns >= 0 and step < room:
                        self.last, self.inside_ns, self.outside_ns = number, inside_ns, outside_ns
                        self.arrived += 1
                        self.cut_short += (step == 0) - (step == TRAIN_LENGTH - 1)
                        self.samples.append((number * ROUND_NS, number * ROUND_NS + outside_ns, place + step))
                place += TRAIN_LENGTH
                del self.samples[:-100]
