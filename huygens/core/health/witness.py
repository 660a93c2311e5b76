"""A host's part in failure detection: it testifies to the coordinators, and follows the one that judges."""

from collections.abc import Callable

from huygens._units import MS, SECOND, some
from huygens.core.actions import Action
from huygens.core.address import Route
from huygens.core.health.follower import Follower, Saved
from huygens.core.health.lookout import Lookout, is_mass_loss
from huygens.core.links import Links
from huygens.core.messages import Bulletin, Catchup, Position, Testimony
from huygens.core.probe_feed import ProbeFeed
from huygens.core.switchboard import Switchboard
from huygens.core.uplink import Uplink

_WATCHED_NS = 3 * SECOND
_OVERDUE_NS = 1200 * MS  # a bulletin was lost, so a host that is watched asks for another
_MOST_PAGES = 500  # served in half a second
_APART_NS = 1800 * MS  # before the view goes stale, so that a reader is told why


class Witness:
    def __init__(
        self,
        now_ns: int,
        identity: tuple[str, int],
        links: Links,
        feed: ProbeFeed,
        uplink: Uplink,
        switchboard: Switchboard,
        out: list[Action],
        saved: Saved | None,
        on_forgotten: Callable[[str], None],
    ) -> None:
        self._name, self._instance = identity
        self.lookout, self.follower = Lookout(links, out), Follower(self._instance, saved, on_forgotten)
        self._feed, self._uplink, self._switchboard = feed, uplink, switchboard
        self._number, self._pages_left = 0, _MOST_PAGES
        self._watched_until_ns = self._started_ns = now_ns
        self._is_apart = False
        self.stands_by = False  # this host coordinates, so it may have to judge at any moment

    def is_current(self, now_ns: int) -> bool:
        """Whether the open incidents are those of the present."""
        return self._is_apart or self.follower.hears_judge(now_ns)

    def is_apart(self, now_ns: int) -> bool:
        return self._is_apart and not self.follower.hears_judge(now_ns)

    def _is_watched(self, now_ns: int) -> bool:
        return self.stands_by or 0 < self._watched_until_ns - now_ns <= _WATCHED_NS

    def watch(self, now_ns: int) -> None:
        """Call every second or so while a program waits for events: the judge then sends them at once."""
        was_watched, self._watched_until_ns = self._is_watched(now_ns), now_ns + _WATCHED_NS
        if not was_watched:
            self._testify(now_ns)
            self.catch_up(now_ns)

    def testimony(self, now_ns: int) -> Testimony:
        self._number += 1
        return Testimony(
            name=self._name,
            instance=self._instance,
            number=self._number,
            position=self.follower.position,
            current=self.follower.hears_judge(now_ns),
            watched=self._is_watched(now_ns),
            abstains=self._feed.is_blind(now_ns),
            steady=len(self.lookout.steady(now_ns)),
            findings=self.lookout.findings(now_ns),
        )

    def _testify(self, now_ns: int) -> None:
        if self._feed.is_turning:
            self._uplink.broadcast(now_ns, self.testimony(now_ns))

    def look(self, now_ns: int) -> None:
        if self.lookout.look(now_ns, self._feed.last.rounds):
            self._testify(now_ns)

    def catch_up(self, now_ns: int) -> None:
        if route := self.follower.route:
            self._switchboard.send(now_ns, route, Catchup(self.follower.position))

    def receive(self, now_ns: int, route: Route, bulletin: Bulletin, *, relayed: bool = False) -> None:
        """Only hosts that need the docket now fetch it page after page; the rest get one a second."""
        has_more = self.follower.receive(now_ns, None if relayed else route, bulletin)
        if has_more and not relayed and self._is_watched(now_ns):
            self._switchboard.send(now_ns, route, Catchup(self.follower.position))
        elif self._is_apart and self.follower.heard_ns == now_ns:
            self._is_apart = False
            self.follower.rejoin()

    def share(self, now_ns: int, route: Route, base: Position, *, presiding: bool) -> None:
        """Any host serves its copy, since a coordinator that is about to take over may be behind."""
        if self._pages_left and self.follower.docket.judge:
            self._pages_left -= 1
            self._switchboard.send(now_ns, route, self.follower.docket.bulletin(base, presiding=presiding))

    def check_side(self, now_ns: int, time_ns: int) -> None:
        """Call twice a second. `time_ns` is mesh time."""
        unheard_ns = abs(now_ns - (self.follower.heard_ns or self._started_ns))
        self._is_apart, self._pages_left = False, _MOST_PAGES
        if unheard_ns < _OVERDUE_NS:
            if self.follower.heard_ns:
                self.follower.rejoin()
            return
        if self._is_watched(now_ns):
            self.catch_up(now_ns)
        if unheard_ns < _APART_NS or self._feed.is_blind(now_ns):
            return
        settled = {case.host for case in self.follower.docket.open.values() if case.kind == "host_down"}
        lost, steady = self.lookout.lost() - settled, len(self.lookout.steady(now_ns))
        is_outnumbered = self._uplink.is_outnumbered(now_ns) or len(lost) > steady
        if lost and (is_outnumbered or is_mass_loss(len(lost), len(lost) + steady + 1)):
            self._is_apart = True
            why = f"this host hears no judge, and has lost {some(lost)}"
            self.follower.stand_apart(max(time_ns - unheard_ns, 0), why)
