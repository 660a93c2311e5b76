"""Chooses the interval between reports, so that a coordinator slows all hosts alike and drops none."""

import math
from collections import deque

from huygens._units import SECOND
from huygens.core.background import Usage
from huygens.core.cluster.membership import Membership
from huygens.core.coordinator.tuning import COORDINATOR
from huygens.core.interval import MAX_INTERVAL_S
from huygens.core.tuning import CORE


class LoadControl:
    def __init__(self, now_ns: int, membership: Membership) -> None:
        self.usage, self.asked_s = Usage(), 1
        self.is_overloaded = False
        self._membership, self._reviewed = membership, (now_ns, self.usage)
        self._stated_s = deque([1], maxlen=MAX_INTERVAL_S + 1)  # the longest, before each review
        self._reports = self._overloaded_steps = self._calm_steps = 0
        self._wanted_calm_steps, self._has_shortened = COORDINATOR.calm_steps, False

    def note_report(self, interval_s: int) -> None:
        """Another coordinator may have asked for more than this one."""
        self._reports += 1
        if interval_s > self._stated_s[-1]:
            self._stated_s[-1] = interval_s
            self._ask(self.asked_s)

    def take_lead(self) -> None:
        """A standby has had less to do than the leader, whose interval the hosts keep to."""
        self._ask(self._membership.interval.seconds)

    def _ask(self, interval_s: int) -> None:
        self.asked_s = min(interval_s, MAX_INTERVAL_S)
        awaited_s = (
            stated_s
            for steps, stated_s in enumerate(reversed(self._stated_s))
            if steps < COORDINATOR.stated_steps or steps * self.asked_s <= stated_s
        )
        self._membership.interval.seconds = max(self.asked_s, *awaited_s)

    def review(self, now_ns: int, *, is_behind: bool) -> None:
        """Call when a step is due. `is_behind`: the last one is not over."""
        (since_ns, before), hosts = self._reviewed, len(self._membership.entries)
        cpu_ns, dropped = self.usage.cpu_ns - before.cpu_ns, self.usage.dropped - before.dropped
        # What a report each second from every host would take.
        cores = hosts * cpu_ns / max(self._reports, 1) / SECOND
        is_full = cpu_ns > COORDINATOR.full_share * (now_ns - since_ns)
        self.is_overloaded = hosts > CORE.large_mesh_hosts and (
            is_behind or is_full or dropped > COORDINATOR.dropped_share * hosts
        )
        self._reviewed, self._reports = (now_ns, self.usage), 0
        self._stated_s.append(1)
        self._ask(self._longer_s(cores) if self.is_overloaded else self._shorter_s(cores))

    def _longer_s(self, cores: float) -> int:
        """A host of an older release would take a longer interval for an outage."""
        self._overloaded_steps, self._calm_steps = self._overloaded_steps + 1, 0
        is_swamped = cores > COORDINATOR.swamped_share * self.asked_s
        is_sure = is_swamped or self._overloaded_steps >= COORDINATOR.overloaded_steps
        if not is_sure or self._membership.has_older_release(self._reviewed[0]):
            return self.asked_s
        if self._has_shortened:
            self._wanted_calm_steps = min(2 * self._wanted_calm_steps, COORDINATOR.max_calm_steps)
        self._overloaded_steps, self._has_shortened = 0, False
        return max(self.asked_s + 1, math.ceil(cores / COORDINATOR.wanted_share))

    def _shorter_s(self, cores: float) -> int:
        self._overloaded_steps, self._calm_steps = 0, self._calm_steps + 1
        needed_s = max(math.ceil(cores / COORDINATOR.wanted_share), 1)
        if self._has_shortened and self._calm_steps > COORDINATOR.max_calm_steps:
            self._wanted_calm_steps, self._has_shortened = COORDINATOR.calm_steps, False
        if needed_s >= self.asked_s or self._calm_steps < self._wanted_calm_steps:
            return self.asked_s
        self._calm_steps, self._has_shortened = 0, True
        return needed_s
