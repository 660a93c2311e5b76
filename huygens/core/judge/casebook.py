"""Turns charges into incidents: they open fast, resolve slowly, and give way to graver ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from huygens._incidents import UNDER_HOST_DOWN, Direction, Kind, Resolution
from huygens._units import MINUTE, SECOND
from huygens.core.coordinator.roster import Roster
from huygens.core.health.docket import Docket
from huygens.core.judge.blame import FAMILIES
from huygens.core.judge.charge import Charge
from huygens.core.messages import Case, digest

MOST_OPEN = 50_000
_HOLD_NS = 10 * SECOND  # of steady health, before an incident resolves
_SHORT_HOLDS_NS: dict[str, int] = dict.fromkeys(
    (Kind.AGENT_STOPPED, Kind.AGENT_LOST, Kind.CLOCK_UNSYNCED), SECOND
)
_LONGEST_HOLD_NS = MINUTE
_SETTLED_NS = 5 * SECOND
_AMENDED_NS = 1800_000_000  # for which a new direction or cause must stand
_REVERSED: dict[str | None, Direction] = {Direction.TX: Direction.RX, Direction.RX: Direction.TX}

_Key = tuple[str, frozenset[str | None], str | None]


def _key(subject: Case | Charge) -> _Key:
    return subject.kind, frozenset((subject.host, subject.peer)), subject.network


def _covers(graver: Case | Charge, lesser: Case | Charge) -> bool:
    """Whether one says all that the other would. They share a host, unless the first is a partition."""
    match graver.kind:
        case Kind.PARTITION:
            return lesser.kind == Kind.HOST_SUSPECT
        case Kind.HOST_DOWN:
            return lesser.kind in UNDER_HOST_DOWN
        case Kind.HOST_DEGRADED if lesser.kind == Kind.HOST_SUSPECT:
            return "flapping" in graver.causes
        case Kind.HOST_DEGRADED:
            is_lossy = any(FAMILIES.get(cause) == "loss" for cause in graver.causes)
            return lesser.network == graver.network and (
                lesser.kind == Kind.PATH_DEGRADED or (lesser.kind == Kind.PATH_DOWN and is_lossy)
            )
        case Kind.PATH_DOWN:
            return lesser.kind == Kind.PATH_DEGRADED and _key(lesser)[1:] == _key(graver)[1:]
        case Kind.AGENT_STOPPED:
            return lesser.kind == Kind.AGENT_LOST
    return False


@dataclass(slots=True)
class _Course:
    """How a subject has fared lately. It outlasts an incident, so that a slow flap is held longer."""

    hold_ns: int
    opened_ns: int
    calm_ns: int | None = None  # since when it has been well
    relapses: int = 0
    amended_ns: int | None = None


class Casebook:
    """Made anew by each judge that takes over, from the docket."""

    def __init__(self, now_ns: int, docket: Docket, roster: Roster, to_mesh: Callable[[int], int]) -> None:
        self._docket, self._roster, self._to_mesh = docket, roster, to_mesh
        self._numbers: dict[_Key, int] = {}
        self._by_host: dict[str | None, set[int]] = defaultdict(set)
        self._courses: dict[_Key, _Course] = {}
        self._pending: dict[_Key, Charge] = {}
        self._waited_ns: dict[_Key, int] = {}
        self._pressed: set[_Key] = set()
        for case in docket.open.values():
            self._index(now_ns - _SETTLED_NS, case)

    def _index(self, now_ns: int, case: Case) -> None:
        for name in {case.host, case.peer or case.host}:
            self._by_host[name].add(case.id)
        if case.kind != Kind.HOST_DRAINING:
            key = _key(case)
            self._numbers[key] = case.id
            course = self._courses.setdefault(key, _Course(_SHORT_HOLDS_NS.get(case.kind, _HOLD_NS), now_ns))
            self._relapse(now_ns, key)
            course.opened_ns, course.relapses = now_ns, 0

    def about(self, host: str | None) -> list[Case]:
        return [self._docket.open[number] for number in sorted(self._by_host.get(host, ()))]

    def is_recent(self, now_ns: int, case: Case) -> bool:
        return now_ns - self._courses[_key(case)].opened_ns < _SETTLED_NS

    def file(self, now_ns: int, case: Case) -> Case:
        """Opens a case, which is given its id and its host's boot id."""
        position, entry = self._docket.position, self._roster.entries.get(case.host or "")
        number = digest(f"{position.term} {position.serial}".encode())
        case = self._docket.write(replace(case, id=number, boot_id=entry.member.boot_id if entry else None))
        if not case.resolution:
            self._index(now_ns, case)
        return case

    def resolve(self, case: Case, resolution: Resolution) -> None:
        self._numbers.pop(_key(case), None)
        for name in {case.host, case.peer or case.host}:
            self._by_host[name].discard(case.id)
            if not self._by_host[name]:
                del self._by_host[name]
        self._docket.write(replace(case, resolution=resolution))

    def _near(self, subject: Case | Charge) -> list[Case]:
        if subject.kind == Kind.PARTITION:
            return list(self._docket.open.values())
        return self.about(subject.host) + (self.about(subject.peer) if subject.peer else [])

    def _relapse(self, now_ns: int, key: _Key) -> bool:
        """A subject that fails again must then be well for longer than it was this time."""
        course = self._courses[key]
        self._pressed.add(key)
        if course.calm_ns is None:
            return False
        if key[0] not in _SHORT_HOLDS_NS:
            course.hold_ns = min(max(course.hold_ns, (now_ns - course.calm_ns) * 3 // 2), _LONGEST_HOLD_NS)
        course.calm_ns, course.relapses = None, course.relapses + 1
        return True

    def press(self, now_ns: int, charge: Charge) -> None:
        key = _key(charge)
        if key in self._numbers:
            self._amend(now_ns, self._docket.open[self._numbers[key]], charge)
            return
        self._pending[key] = charge
        self._waited_ns.setdefault(key, now_ns)
        graver = next((case for case in self._near(charge) if _covers(case, charge)), None)
        if not graver:
            self._open_if_due(now_ns, charge)
        elif charge.kind == Kind.HOST_SUSPECT:
            self._amend(now_ns, graver, None)

    def _open_if_due(self, now_ns: int, charge: Charge) -> bool:
        key = _key(charge)
        if now_ns - self._waited_ns[key] < charge.wait_ns or len(self._docket.open) >= MOST_OPEN:
            return False
        since_ns = self._to_mesh(
            charge.since_ns if not charge.wait_ns else min(charge.since_ns, self._waited_ns[key])
        )
        del self._pending[key], self._waited_ns[key]
        evidence = {"summary": charge.summary, **charge.figures}
        case = Case(
            0, charge.kind, 0, 0, since_ns, charge.host, None, charge.peer, charge.network, charge.direction
        )
        case = self.file(now_ns, replace(case, causes=charge.causes, evidence=evidence))
        for lesser in {each.id: each for each in self._near(case) if _covers(case, each)}.values():
            self.resolve(lesser, Resolution.SUPERSEDED)
        return True

    def _amend(self, now_ns: int, case: Case, charge: Charge | None) -> None:
        course, relapsed, amended = self._courses[_key(case)], self._relapse(now_ns, _key(case)), case
        if charge:
            direction = charge.direction
            if charge.host != case.host:
                direction = _REVERSED.get(direction, direction)
            is_same = (direction, charge.causes) == (case.direction, case.causes)
            course.amended_ns = None if is_same else course.amended_ns or now_ns
            if course.amended_ns and now_ns - course.amended_ns >= _AMENDED_NS:
                evidence = {"summary": charge.summary, **charge.figures}
                amended = replace(case, direction=direction, causes=charge.causes, evidence=evidence)
                course.amended_ns = None
        if relapsed or amended is not case:
            relapses = {"relapses": course.relapses} if course.relapses else {}
            self._docket.write(replace(amended, evidence={**amended.evidence, **relapses}))

    def review(self, now_ns: int, charges: Iterable[Charge], is_well: Callable[[Case], bool]) -> None:
        """Takes every charge that stands, once a second, and resolves what has been well for long enough."""
        self._pending = {}
        for charge in charges:
            self.press(now_ns, charge)
        self._waited_ns = {key: self._waited_ns[key] for key in self._pending}
        for key, course in list(self._courses.items()):
            if key not in self._numbers:
                if course.calm_ns is None or now_ns - course.calm_ns > _LONGEST_HOLD_NS:
                    del self._courses[key]
            elif key in self._pressed or not is_well(case := self._docket.open[self._numbers[key]]):
                course.calm_ns = None
            elif course.calm_ns is None:
                course.calm_ns = now_ns
            elif now_ns - course.calm_ns >= course.hold_ns - SECOND // 10:
                self._close(now_ns, case)
        self._pressed = set()

    def _close(self, now_ns: int, case: Case) -> None:
        """What it covered opens first, so that its host never looks well in between."""
        heirs = [
            charge
            for charge in self._pending.values()
            if case.host in (charge.host, charge.peer)
            and _covers(case, charge)
            and not any(_covers(other, charge) for other in self._near(charge) if other.id != case.id)
        ]
        opened = [self._open_if_due(now_ns, charge) for charge in heirs]
        self.resolve(case, Resolution.SUPERSEDED if any(opened) else Resolution.RECOVERED)
