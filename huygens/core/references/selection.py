"""Weighs the references against each other and against the running mesh: whom to follow, and whom to name.

Falsetickers go first, by a vote of all the references. Then go those that are consistent but know
less than the mesh does. One of the truechimers that remain is followed.
"""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import astuple

from huygens._units import MS, SECOND, format_duration, some
from huygens.core.protocol.messages import MAX_REFERENCES, Falseticker, Line, Reference, Report, Tracking
from huygens.core.references.tuning import REFERENCES

_EARLIEST_NS = int(datetime(2025, 1, 1, tzinfo=UTC).timestamp()) * SECOND
_LATEST_NS = int(datetime(2100, 1, 1, tzinfo=UTC).timestamp()) * SECOND


class ReferenceSample(NamedTuple):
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
    def of(cls, report: Report, line: Line) -> "ReferenceSample":
        """`line` is mesh time on that host."""
        assert report.reference
        system = report.reference.system
        gaining = (1 + system.rate) / (1 + line.rate) - 1
        return cls(report.member.name, report.reference, system.ns - line.at(system.raw_ns), gaining)

    @property
    def quality(self) -> tuple[bool, bool]:
        return is_plausible(self.reference.system.ns), self.reference.error_ns is not None

    @property
    def error_ns(self) -> int:
        return REFERENCES.unknown_error_ns if self.reference.error_ns is None else self.reference.error_ns

    @property
    def tolerance_ns(self) -> int:
        return self.bound_ns + self.error_ns

    def agrees_with(self, other: "ReferenceSample") -> bool:
        return abs(self.ahead_ns - other.ahead_ns) <= self.tolerance_ns + other.tolerance_ns

    def is_at(self, expected_ns: int) -> bool:
        return abs(self.ahead_ns - expected_ns) <= self.tolerance_ns + REFERENCES.lag_ns


class Selection(NamedTuple):
    samples: list[ReferenceSample]
    followed: ReferenceSample | None
    covered: list[ReferenceSample]  # those that may be right about UTC; none if nobody vouches for it
    ignored: list[ReferenceSample]
    falsetickers: tuple[Falseticker, ...]  # the ignored, and those that were so when they last ran


def is_plausible(ns: int) -> bool:
    return _EARLIEST_NS <= ns < _LATEST_NS


def best_of(samples: list[ReferenceSample]) -> list[ReferenceSample]:
    return [each for each in samples if each.quality == max(other.quality for other in samples)]


def select(
    samples: list[ReferenceSample], mesh_ns: int, tracking: Tracking, may_be_reference: Callable[[str], bool]
) -> Selection:
    before = {each.name: each for each in tracking.falsetickers if may_be_reference(each.name)}
    jumpers = {each.name for each in before.values() if each.jumped}
    samples = [
        each._replace(jumped=(each.jumped or each.name in jumpers) and not each.is_at(tracking.smear_ns))
        for each in samples
    ]
    running = {each.name for each in samples}
    # A reference that outvoted another has its vote counted while it is down.
    outvoted = {
        name
        for name, winner, _ in map(astuple, before.values())
        if winner and winner not in running and may_be_reference(winner)
    }
    voters = [each for each in samples if each.quality[0] or not is_plausible(mesh_ns)]
    truechimers = [each for each in voters if not _is_falseticker(each, voters, outvoted, tracking)]
    useful = [each for each in truechimers if not _is_worse_than_mesh(each, tracking)]
    followed, covered = _choose(useful, tracking)
    if not followed:
        covered = _choose(truechimers, tracking)[1]
    ignored = [
        each for each in samples if each not in truechimers or not (followed and each.agrees_with(followed))
    ]
    nearest = followed or min(truechimers, key=lambda each: abs(each.ahead_ns), default=None)
    falsetickers = _remembered(before, samples, ignored, nearest)
    return Selection(samples, followed, covered, ignored[:MAX_REFERENCES], falsetickers)


def _remembered(
    before: dict[str, Falseticker],
    samples: list[ReferenceSample],
    ignored: list[ReferenceSample],
    winner: ReferenceSample | None,
) -> tuple[Falseticker, ...]:
    marks = dict(before)
    for each in samples:
        old = marks.pop(each.name, None)
        if each in ignored:
            outvoted_by = winner.name if winner and winner is not each else old.outvoted_by if old else None
            marks[each.name] = Falseticker(each.name, outvoted_by, each.jumped)
        elif each.jumped:
            marks[each.name] = Falseticker(each.name, None, True)
    return tuple(marks.values())[-MAX_REFERENCES:]


def _majority_over_mesh(candidate: ReferenceSample, voters: list[ReferenceSample], expected_ns: int) -> int:
    """How many more references are nearer to the candidate than are nearer to mesh time.

    One that is far from both, and has been all along, has no vote.
    """
    half_ns, majority = abs(candidate.ahead_ns - expected_ns) / 2, 0
    for each in voters:
        from_candidate_ns = abs(each.ahead_ns - candidate.ahead_ns)
        from_mesh_ns = abs(each.ahead_ns - expected_ns)
        if each.jumped or min(from_candidate_ns, from_mesh_ns) <= half_ns:
            majority += 1 if from_candidate_ns < from_mesh_ns else -1
    return majority


def _is_falseticker(
    each: ReferenceSample, voters: list[ReferenceSample], outvoted: set[str], tracking: Tracking
) -> bool:
    """One that has jumped away from mesh time, or was outvoted, needs a majority. Mesh time wins a tie."""
    is_first_vouched = tracking.error_ns is None and each.reference.error_ns is not None
    is_outvoted = each.name in outvoted and not is_first_vouched and not each.is_at(tracking.smear_ns)
    majority = _majority_over_mesh(each, voters, tracking.smear_ns) - is_outvoted
    return (each.jumped or is_outvoted) and majority <= 0


def _is_worse_than_mesh(each: ReferenceSample, tracking: Tracking) -> bool:
    """As after a reboot or a pause, when it is far away and admits that it may be."""
    error_ns, away_ns = each.reference.error_ns, abs(each.ahead_ns - tracking.smear_ns)
    if tracking.error_ns is None or away_ns <= REFERENCES.unknown_error_ns:
        return False
    if error_ns is None:
        return REFERENCES.far_worse_ratio * tracking.error_ns < REFERENCES.presumed_error_ns
    return (
        REFERENCES.far_worse_ratio * tracking.error_ns < error_ns
        and away_ns <= each.tolerance_ns + tracking.error_ns
    )


def _choose(
    truechimers: list[ReferenceSample], tracking: Tracking
) -> tuple[ReferenceSample | None, list[ReferenceSample]]:
    """The one to follow, and those that may be right about UTC, from the best kind that there is."""
    best, expected_ns = best_of(truechimers), tracking.smear_ns
    if not best:
        return None, []
    agreed = [each for each in best if 2 * sum(map(each.agrees_with, best)) > len(best)]
    disputed = [each for each in agreed if not all(map(each.agrees_with, agreed))] if agreed else best
    if disputed:
        # No majority settles it, so mesh time stays with the one that it is on, unless all are elsewhere.
        followed = min(disputed, key=lambda each: abs(each.ahead_ns - expected_ns))
        is_far = abs(followed.ahead_ns - expected_ns) > REFERENCES.far_ns
        if is_far and _majority_over_mesh(followed, best, expected_ns) < 2:
            return None, disputed if all(followed.quality) else []
    else:
        precise = [each for each in agreed if not any(_gives_way(each, other) for other in agreed)]
        followed = _median(precise, tracking.followed) if len(precise) >= 3 else min(precise, key=_rank)
    return followed, (disputed or [followed]) if all(followed.quality) else []


def _rank(each: ReferenceSample) -> tuple[int, str]:
    return each.reference.rank, each.name


def _median(agreed: list[ReferenceSample], last: str | None) -> ReferenceSample:
    """Good references take turns as the median. Of those near it, the last one followed is kept."""
    median_ns = sorted(each.ahead_ns for each in agreed)[len(agreed) // 2]
    near = [each for each in agreed if abs(each.ahead_ns - median_ns) <= REFERENCES.near_median_ns]
    min_ns = min(each.error_ns for each in near)
    return min(
        (each for each in near if each.error_ns <= REFERENCES.far_worse_ratio * min_ns),
        key=lambda each: (each.name != last, abs(each.ahead_ns - median_ns)),
    )


def _gives_way(each: ReferenceSample, other: ReferenceSample) -> bool:
    """Two agree whenever one admits to a vast error, but only the other is then worth following."""
    return (
        each.error_ns > REFERENCES.far_worse_ratio * other.error_ns
        and abs(each.ahead_ns - other.ahead_ns) > other.tolerance_ns + each.bound_ns + MS
    )


def utc_margin_ns(covered: Iterable[ReferenceSample], max_drift: float, expected_ns: int = 0) -> int | None:
    """How far UTC can be from mesh time plus `expected_ns`, beyond a host's own bound."""
    return max(
        (
            abs(each.ahead_ns - expected_ns)
            + each.tolerance_ns
            + round((each.utc_drift + max_drift) * each.age_ns)
            for each in covered
        ),
        default=None,
    )


def selection_problems(selection: Selection) -> list[str]:
    samples, followed, found = selection.samples, selection.followed, []
    if not samples:
        return ["no reference host is running, so mesh time is free to drift from UTC"]
    for each in selection.ignored[:2]:
        other = f"reference {followed.name}, which is followed" if followed else "mesh time, which runs free"
        away = format_duration(abs(each.ahead_ns - (followed.ahead_ns if followed else 0)))
        cause = "its clock jumped, so it is ignored" if each.jumped else "it is ignored"
        found.append(f"reference {each.name} is {away} from {other}: {cause}. Check how each gets its time")
    running, ignored = {each.name for each in samples}, {each.name for each in selection.ignored}
    winners = {each.outvoted_by for each in selection.falsetickers if each.name in ignored}
    if not followed and (gone := [name for name in winners if name and name not in running]):
        found.append(
            f"reference {some(gone)} outvoted it, and is down: if for good, run `huygens forget` on it"
        )
    if unvouched := [each.name for each in samples if each.reference.error_ns is None]:
        effect = "it is outvoted" if selection.covered else "the distance from UTC is unknown"
        found.append(
            f"nobody vouches for the clock of reference {some(unvouched)}, so {effect}: "
            "`huygens status` there says why"
        )
    return found
