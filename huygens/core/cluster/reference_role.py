"""Whether this host is a reference, and what it then says of its system clock."""

from collections import deque

from huygens.core.clock.system_clock import SystemClock
from huygens.core.cluster.coordinator_client import CoordinatorClient
from huygens.core.cluster.tuning import CLUSTER
from huygens.core.protocol.address import Route, is_loopback
from huygens.core.protocol.messages import Reference
from huygens.core.settings import Settings


class ReferenceRole:
    """By default the coordinators are the references, and only the network tells a host that it is one."""

    def __init__(
        self, now_ns: int, settings: Settings, client: CoordinatorClient, *, has_coordinated: bool
    ) -> None:
        self.reported_ns: int | None = None  # when a host last reported to this one
        self._settings, self._client, self._has_coordinated = settings, client, has_coordinated
        self._is_ruled_out, self._listed_ns = False, now_ns
        self._led_since_ns: int | None = None
        self._errors: deque[tuple[int, int | None]] = deque()
        self._leap = 0

    def reconfigure(self, now_ns: int, settings: Settings) -> None:
        if settings.coordinators != self._settings.coordinators:
            self._is_ruled_out, self._led_since_ns, self._listed_ns = False, None, now_ns
        self._settings = settings

    def is_reference(self, now_ns: int) -> bool:
        """A coordinator may be reported to before it has found itself in its own list."""
        if self._settings.references is not None:
            return self._settings.name in self._settings.references
        gets_reports = self.reported_ns is not None and now_ns - self.reported_ns < CLUSTER.fresh_ns
        return self._client.own_rank is not None or gets_reports

    def is_ruled_out(self, now_ns: int) -> bool:
        """Whether this host is known to be no reference."""
        return not self.is_reference(now_ns) and (self._settings.references is not None or self._is_ruled_out)

    def unsure_of(self, now_ns: int) -> list[str]:
        """The coordinators that may be this host, once they have had time to answer."""
        is_overdue = now_ns - self._listed_ns > CLUSTER.role_unknown_ns
        return [label for label, _ in self._client.unheard()] if is_overdue else []

    def review(self, now_ns: int) -> None:
        """A coordinator is another host if another host answers for it.

        One that is silent is taken for another host once the mesh has run for a while with nobody reporting
        here, unless there is some sign that it is this one.
        """
        if self.is_reference(now_ns):
            self._is_ruled_out, self._led_since_ns = False, None
            return
        if not self._client.is_led(now_ns):
            self._led_since_ns = None
        elif self._led_since_ns is None:
            self._led_since_ns = now_ns
        has_no_reports = (
            self._led_since_ns is not None and now_ns - self._led_since_ns >= CLUSTER.no_reports_ns
        )
        self._is_ruled_out |= all(
            has_no_reports and not self._may_be_own(*each) for each in self._client.unheard()
        )

    def _may_be_own(self, label: str, routes: tuple[Route, ...]) -> bool:
        if routes:
            return any(
                each.port == self._settings.port and (each.remote == each.local or is_loopback(each.remote))
                for each in routes
            )
        host, name = (
            each.partition(":")[0].partition(".")[0].lower() for each in (label, self._settings.name)
        )
        return host == name or self._has_coordinated or self.reported_ns is not None

    def note(self, now_ns: int, error_ns: int | None, leap: int) -> None:
        """Takes the system clock's present error from UTC, or None, and any leap second that is announced."""
        self._leap = leap
        self._errors.append((now_ns, error_ns))
        while len(self._errors) > 1 and abs(now_ns - self._errors[1][0]) > CLUSTER.reading_age_ns:
            self._errors.popleft()

    def reference(self, clock: SystemClock) -> Reference | None:
        """The clock may have been corrected since it was read, so the error is the widest since then."""
        names, rank = self._settings.references, self._client.own_rank
        if names is not None:
            rank = names.index(self._settings.name) if self._settings.name in names else None
        system = clock.line()
        if rank is None or not system or not clock.settled:
            return None
        known = [error_ns for _, error_ns in self._errors if error_ns is not None]
        return Reference(
            rank, system, max(known) if 0 < len(known) == len(self._errors) else None, self._leap
        )
