"""Plays random faults, and holds what programs would read to the manual's promises.

A reading is excused only where the manual says that an assumption fails. That is decided from the faults and
the published pages, never from a daemon's own state.
"""

import bisect
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from huygens import State
from huygens._units import MS, SECOND
from support.random_faults import Faults
from support.worlds import problems

RECOVERY_S, FOLLOWING_S = 30, 120
_MOVING = "slew", "step", "lie", "unvouched", "pause"
_STEP_S = 0.23
_NOTICED_S = (
    4  # a jump is in the first solution whose probes are all later, unless it voids the segment first
)
_LIE_LASTS_S = 15  # a solution this long after a lie can still rest on it


@dataclass
class Result:
    seed: int
    story: list[str]
    counts: Counter
    failures: dict[str, str] = field(default_factory=dict)  # the first of each kind
    recovery_s: float | None = None


class _Checker:
    def __init__(self, seed):
        self.faults = Faults(seed)
        self.world, self.result = self.faults.world, Result(seed, self.faults.story, self.faults.counts)
        self.last, self.unnoticed_s = {}, defaultdict(list)
        self.kept = None  # the timescale that must last; empty once it need not
        self.solutions = {}  # by host: its newest solution, and when that was first seen

    def fail(self, kind, words):
        self.result.failures.setdefault(kind, f"{self.world.now_s:.2f} s: {words}")

    def step(self):
        self.world.run(_STEP_S)
        self.world.record.rows.clear()
        readings = {
            name: each for name, host in self.world.hosts.items() if (each := host.read(self.world.now_ns))
        }
        for name in readings:
            solved_ns = self.segment(name).solved_ns
            if self.solutions.get(name, (None,))[0] != solved_ns:
                self.solutions[name] = solved_ns, self.world.now_s
        sound = {name: each for name, each in readings.items() if not self.has_jumped(name)}
        self.result.counts["readings"] += len(readings)
        self.result.counts["readings after a jump"] += len(readings) - len(sound)
        self.note_unnoticed(readings, sound)
        self.check_bounds(sound)
        self.check_utc(sound)
        self.check_timescales(readings)
        for name, now in readings.items():
            before = self.last.get(name)
            if before and before.timescale == now.timescale and now.ns <= before.ns:
                self.fail("backwards", f"{name} went back by {before.ns - now.ns} ns")
            self.result.counts["new timescales"] += bool(before and before.timescale != now.timescale)
        self.last = readings
        return readings

    def segment(self, name):
        raw_ns = self.world.raw_ns(name)
        return next(each for each in reversed(self.world.hosts[name].page) if each.start_ns <= raw_ns)

    def has_jumped(self, name):
        """Whether its oscillator has jumped since the probes that its time rests on."""
        return any(
            name == victim and from_s <= self.world.now_s and self.solutions[name][1] < until_s + _NOTICED_S
            for victim, from_s, until_s in self.faults.jumps
        )

    def note_unnoticed(self, readings, sound):
        """A jump shows only against most of the others' clocks. Else it may become the timescale's."""
        world = self.world
        running = [name for name, each in readings.items() if world.hosts[name].daemon]
        for name in running:
            if name not in sound and not self.segment(name).void:
                timescale = readings[name].timescale
                others = [
                    each in sound and readings[each].state != State.UNSYNCED
                    for each in running
                    if each != name
                    and readings[each].timescale == timescale
                    and not world.path(name, each).loss
                ]
                if 2 * sum(others) <= len(others):
                    self.unnoticed_s[timescale].append(world.now_s)

    def is_across_jump(self, timescale, names):
        first_s, last_s = sorted(self.solutions[name][1] for name in names)
        times_s = self.unnoticed_s[timescale]
        return bisect.bisect(times_s, last_s) > bisect.bisect(times_s, first_s)

    def check_bounds(self, readings):
        for (first, one), (second, other) in itertools.combinations(readings.items(), 2):
            if one.timescale != other.timescale:
                continue
            if self.is_across_jump(one.timescale, (first, second)):
                self.result.counts["bounds across an unnoticed jump"] += 1
            else:
                self.result.counts["bounds"] += 1
                if abs(one.ns - other.ns) > one.bound_ns + other.bound_ns:
                    self.fail(
                        "bound", f"{first} and {second} are {one.ns - other.ns} ns apart: {one}, {other}"
                    )

    def check_utc(self, readings):
        misled_s = self.faults.misled_s
        for name, each in readings.items():
            if each.utc_bound_ns is None:
                continue
            solved_s = self.solutions[name][1]
            if bisect.bisect(misled_s, solved_s) > bisect.bisect(misled_s, solved_s - _LIE_LASTS_S):
                self.result.counts["UTC bounds after a lie"] += 1
                continue
            self.result.counts["UTC bounds"] += 1
            if abs(wrong_ns := self.from_utc_ns(each)) > each.utc_bound_ns:
                self.fail("UTC bound", f"{name} is {wrong_ns} ns from UTC: {each}")

    def from_utc_ns(self, reading):
        return reading.ns - self.world.setup.date_ns - self.world.now_ns

    def is_synced(self, readings):
        members = [readings.get(name) for name in self.faults.members]
        return all(members) and {(each.state, each.timescale) for each in members} == {
            (State.SYNCED, members[0].timescale)
        }

    def is_following(self, readings):
        """Whether mesh time is within 1 ms of a reference's system clock, or on its way between two."""
        now_ns, hosts = self.world.now_ns, self.world.hosts
        aheads_ns = [
            hosts[name].clocks.system_at(now_ns) - readings[name].ns for name in self.faults.references
        ]
        return min(aheads_ns) <= MS and max(aheads_ns) >= -MS

    def check_timescales(self, readings):
        """While the references stay put and most hosts run and reach each other, nothing calls for a jump."""
        faults = self.faults
        running = sum(bool(self.world.hosts[name].daemon) for name in faults.members)
        if faults.sides or 2 * running <= len(self.world.hosts) - 3 or any(map(faults.counts.get, _MOVING)):
            self.kept = self.kept and ()
        elif self.kept is None and self.is_synced(readings):
            self.kept = (readings[faults.members[0]].timescale,)
            self.result.counts["runs that must keep their timescale"] = 1
        elif self.kept and any(
            readings[name].timescale not in self.kept for name in readings.keys() & set(faults.members)
        ):
            self.fail("needless jump", "a new timescale began")

    def play(self):
        while self.world.now_s < self.faults.end_s:
            self.step()
        end_s, synced_s = self.faults.end_s, None
        while (since_s := self.world.now_s - end_s) < FOLLOWING_S:
            readings = self.step()
            synced_s = (synced_s or since_s) if self.is_synced(readings) else None
            if since_s < RECOVERY_S:
                self.result.recovery_s = synced_s
            elif self.result.recovery_s is None:
                stories = {name: problems(self.world, name) for name in self.faults.members}
                self.fail(
                    "recovery", f"{ {name: each.state.value for name, each in readings.items()} } {stories}"
                )
                return
            if synced_s and since_s > synced_s + 12 and self.is_following(readings):
                return
        self.fail("following", problems(self.world, self.faults.members[0]))


def play(seed):
    checker = _Checker(seed)
    checker.play()
    checker.result.counts["seconds"] = checker.world.now_ns // SECOND
    return checker.result
