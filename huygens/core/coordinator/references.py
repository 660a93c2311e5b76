"""Weighs the references against each other: whom to follow, whom to flag, and how far off UTC may be."""

from datetime import UTC, datetime
from typing import NamedTuple

from huygens._units import MS, SECOND, format_duration, some
from huygens.core.messages import Reference

_EARLIEST_NS = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp()) * SECOND
_LATEST_NS = int(datetime(2100, 1, 1, tzinfo=UTC).timestamp()) * SECOND
_UNKNOWN_ERROR_NS = 5 * MS  # what an unsynchronised reference is allowed before it is said to disagree
_SIGHTING_AGE_NS = (
    2 * SECOND
)  # a reference's clock is read a moment before the solution, and may slew meanwhile


class Sighting(NamedTuple):
    """One reference's system clock against mesh time."""

    name: str
    reference: Reference
    ahead_ns: int
    gaining: float
    bound_ns: int

    @property
    def quality(self) -> tuple[bool, bool]:
        return is_plausible(self.reference.system.ns), self.reference.error_ns is not None

    @property
    def leeway_ns(self) -> int:
        error_ns = self.reference.error_ns
        return self.bound_ns + (_UNKNOWN_ERROR_NS if error_ns is None else error_ns)

    def agrees_with(self, other: "Sighting") -> bool:
        return abs(self.ahead_ns - other.ahead_ns) <= self.leeway_ns + other.leeway_ns


def is_plausible(ns: int) -> bool:
    return _EARLIEST_NS <= ns < _LATEST_NS


def _best(sightings: list[Sighting]) -> list[Sighting]:
    return [each for each in sightings if each.quality == max(other.quality for other in sightings)]


def choose(sightings: list[Sighting]) -> Sighting | None:
    """Of the best kind of reference there is: the median of three or more, else the first listed."""
    best = _best(sightings)
    if len(best) >= 3:
        return sorted(best, key=lambda each: each.ahead_ns)[len(best) // 2]
    return min(best, key=lambda each: (each.reference.rank, each.name), default=None)


def from_utc_ns(sightings: list[Sighting], chosen: Sighting) -> int | None:
    """How far mesh time can be from UTC. Unless most references bear the chosen one out, any may be right."""
    if not all(chosen.quality):
        return None
    best = _best(sightings)
    outvotes = 2 * sum(map(chosen.agrees_with, best)) > len(best)
    return max(
        abs(each.ahead_ns) + each.leeway_ns + round(abs(each.gaining) * _SIGHTING_AGE_NS)
        for each in ([chosen] if outvotes else best)
    )


def complaints(sightings: list[Sighting], chosen: Sighting) -> list[str]:
    found = []
    if adrift := [each.name for each in sightings if each.reference.error_ns is None]:
        effect = "it is outvoted" if all(chosen.quality) else "the distance from UTC is unknown"
        found.append(
            f"the kernel of reference {some(adrift)} says that its clock is not synchronised, so {effect}: "
            "run chrony with `rtcsync` there, or set `reference_error`"
        )
    return found + [
        f"reference {each.name} is {format_duration(abs(each.ahead_ns - chosen.ahead_ns))} from reference "
        f"{chosen.name}, which is followed: check how each gets its time"
        for each in sightings
        if not each.agrees_with(chosen)
    ]
