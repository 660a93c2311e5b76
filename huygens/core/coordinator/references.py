"""Weighs the references against each other and against the running mesh: whom to follow, and whom to name."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from huygens._units import MS, SECOND, US, format_duration, some
from huygens.core.coordinator.reference_history import UNKNOWN_ERROR_NS
from huygens.core.messages import MOST_REFERENCES, Falseticker, Line, Reference, Report, Tracking

FAR_NS = 128 * MS
_EARLIEST_NS = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp()) * SECOND
_LATEST_NS = int(datetime(2100, 1, 1, tzinfo=UTC).timestamp()) * SECOND
_LAG_NS = 200 * US  # by which mesh time usually trails a reference, at most
_FAR_WORSE = 10  # times the error of another source, at which a reference gives way to that one
_UNVOUCHED_NS = SECOND  # the error that is then presumed of a reference which states none


class Sighting(NamedTuple):
    """One reference's system clock against mesh time."""

    name: str
    reference: Reference
    ahead_ns: int
    gaining: float
    bound_ns: int = 0
    utc_drift: float = 0.0  # how far mesh time's rate can be from UTC's, if this reference is truthful
    age_ns: int = 0  # of its reading, when the solution is used
    jumped: bool = False

    @classmethod
    def of(cls, report: Report, line: Line) -> "Sighting":
        """`line` is mesh time on that host."""
        assert report.reference
        system = report.reference.system
        gaining = (1 + system.rate) / (1 + line.rate) - 1
        return cls(report.member.name, report.reference, system.ns - line.at(system.raw_ns), gaining)

    @property
    def quality(self) -> tuple[bool, bool]:
        return is_plausible(self.reference.system.ns), self.reference.error_ns is not None

    @property
    def leeway_ns(self) -> int:
        error_ns = self.reference.error_ns
        return self.bound_ns + (UNKNOWN_ERROR_NS if error_ns is None else error_ns)

    def agrees_with(self, other: "Sighting") -> bool:
        return abs(self.ahead_ns - other.ahead_ns) <= self.leeway_ns + other.leeway_ns

    def is_borne_out(self, among: list["Sighting"]) -> bool:
        return len(among) > 1 and 2 * sum(map(self.agrees_with, among)) > len(among)


class Selection(NamedTuple):
    sightings: list[Sighting]
    followed: Sighting | None
    covered: list[Sighting]  # those that may be right about UTC; none if nobody vouches for it
    ignored: list[Sighting]
    falsetickers: tuple[Falseticker, ...]  # the ignored, and those that were so when they last ran


def is_plausible(ns: int) -> bool:
    return _EARLIEST_NS <= ns < _LATEST_NS


def best_of(sightings: list[Sighting]) -> list[Sighting]:
    return [each for each in sightings if each.quality == max(other.quality for other in sightings)]


def select(
    sightings: list[Sighting],
    mesh_ns: int,
    tracking: Tracking,
    is_member: Callable[[str], bool],
    is_away: Callable[[str], bool],
) -> Selection:
    """`is_away`: whether a member may be a reference that cannot be compared just now."""
    marks = {each.name: each for each in tracking.falsetickers if is_member(each.name)}

    def is_on_mesh(each: Sighting) -> bool:
        return abs(each.ahead_ns - tracking.smear_ns) <= each.leeway_ns + _LAG_NS

    def is_still_outvoted(each: Sighting) -> bool:
        """The reference that outvoted it has stopped, which makes this one no more right than it was."""
        winner = marks[each.name].outvoted_by if each.name in marks else None
        is_better = tracking.error_ns is None and each.reference.error_ns is not None
        return bool(winner and is_away(winner)) and not (
            is_better or is_on_mesh(each) or each.is_borne_out(sightings)
        )

    sightings = [
        each._replace(
            jumped=(each.jumped or (each.name in marks and marks[each.name].jumped)) and not is_on_mesh(each)
        )
        for each in sightings
    ]
    pool = [
        each
        for each in sightings
        if not _is_worse_than_mesh(each, mesh_ns, tracking) and not is_still_outvoted(each)
    ]
    followed, covered = _choose(_without_jumped(pool), tracking.smear_ns)
    ignored = [
        each
        for each in sightings
        if each is not followed and not (followed and each.agrees_with(followed) and each.quality[0])
    ]
    for each in sightings:
        winner = marks[each.name].outvoted_by if each.name in marks else None
        if each in ignored or (each.jumped and not each.is_borne_out(pool)):
            winner = followed.name if followed and each is not followed else winner
            marks[each.name] = Falseticker(each.name, winner, each.jumped)
        elif is_on_mesh(each) or each is not followed or each.is_borne_out(pool):
            marks.pop(each.name, None)
    return Selection(
        sightings, followed, covered, ignored[:MOST_REFERENCES], tuple(marks.values())[-MOST_REFERENCES:]
    )


def _is_worse_than_mesh(each: Sighting, mesh_ns: int, tracking: Tracking) -> bool:
    """As after a reboot or a pause, when it is far away and admits that it may be."""
    if is_plausible(mesh_ns) and not is_plausible(each.reference.system.ns):
        return True
    error_ns, away_ns = each.reference.error_ns, abs(each.ahead_ns - tracking.smear_ns)
    if tracking.error_ns is None or away_ns <= UNKNOWN_ERROR_NS:
        return False
    if error_ns is None:
        return _FAR_WORSE * tracking.error_ns < _UNVOUCHED_NS
    return _FAR_WORSE * tracking.error_ns < error_ns and away_ns <= each.leeway_ns + tracking.error_ns


def _without_jumped(pool: list[Sighting]) -> list[Sighting]:
    """One that jumped away from mesh time is believed only if most others went with it, or there are none."""
    if len(pool) == 1:
        return pool
    voters = best if len(best := best_of(pool)) > 1 else pool
    return [each for each in pool if not each.jumped or each.is_borne_out(voters)]


def _choose(pool: list[Sighting], expected_ns: int) -> tuple[Sighting | None, list[Sighting]]:
    """Of the best kind there is: the median of three or more that agree, else the first listed.

    With no majority mesh time stays with the one that it is on, but any of them may be right about UTC.
    """
    best = best_of(pool)
    if not best:
        return None, []
    if agreed := best if len(best) == 1 else [each for each in best if each.is_borne_out(best)]:
        precise = [each for each in agreed if not any(_gives_way(each, other) for other in agreed)]
        if len(precise) >= 3:
            followed = sorted(precise, key=lambda each: each.ahead_ns)[len(precise) // 2]
        else:
            followed = min(precise, key=lambda each: (each.reference.rank, each.name))
        covered = [followed]
    else:
        followed, covered = min(best, key=lambda each: abs(each.ahead_ns - expected_ns)), best
        if abs(followed.ahead_ns - expected_ns) > FAR_NS:
            return None, []
    return followed, covered if all(followed.quality) else []


def _gives_way(each: Sighting, other: Sighting) -> bool:
    """Two agree whenever one admits to a vast error, but only the other is then worth following."""
    return (
        each.leeway_ns - each.bound_ns > _FAR_WORSE * (other.leeway_ns - other.bound_ns)
        and abs(each.ahead_ns - other.ahead_ns) > other.leeway_ns + each.bound_ns + MS
    )


def utc_margin_ns(covered: Iterable[Sighting], max_drift: float, expected_ns: int = 0) -> int | None:
    """How far UTC can be from mesh time plus `expected_ns`, beyond a host's own bound."""
    return max(
        (
            abs(each.ahead_ns - expected_ns)
            + each.leeway_ns
            + round((each.utc_drift + max_drift) * each.age_ns)
            for each in covered
        ),
        default=None,
    )


def complaints(selection: Selection) -> list[str]:
    sightings, followed, found = selection.sightings, selection.followed, []
    if not sightings:
        return ["no reference host is running, so mesh time is free to drift from UTC"]
    for each in selection.ignored[:2]:
        other = f"reference {followed.name}, which is followed" if followed else "mesh time, which runs free"
        away = format_duration(abs(each.ahead_ns - (followed.ahead_ns if followed else 0)))
        cause = "its clock jumped, so it is ignored" if each.jumped else "it is ignored"
        found.append(f"reference {each.name} is {away} from {other}: {cause}. Check how each gets its time")
    if unvouched := [each.name for each in sightings if each.reference.error_ns is None]:
        effect = "it is outvoted" if selection.covered else "the distance from UTC is unknown"
        found.append(
            f"nobody vouches for the clock of reference {some(unvouched)}, so {effect}: "
            "`huygens status` there says why"
        )
    return found
