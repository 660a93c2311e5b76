"""Finds the times that one host's history does not prove to be within the tolerance."""

from array import array
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from huygens._history import NO_HASH, Context, Header, Stop, Stretch
from huygens.analysis import histories
from huygens.analysis.histories import ChainBreak, HistoryFile

MAX_BREAKS = 1000
NO_RECORD, STOPPED, UNWRITTEN = "no record", "huygensd was stopped", "the history could not be written"
OVER, UNTRACEABLE = "over the tolerance", "no traceable reference"
_ROUNDING_NS = 1000  # rounding, where two stretches meet


class Criteria(NamedTuple):
    tolerance_ns: int
    clock: str  # "mesh", "system" or "both"
    since_ns: int | None = None
    until_ns: int | None = None

    @property
    def clocks(self) -> tuple[str, ...]:
        return ("mesh", "system") if self.clock == "both" else (self.clock,)


@dataclass
class UnprovenSpan:
    """An excursion or a gap, in mesh time."""

    start_ns: int
    end_ns: int
    causes: list[str]
    worst_ns: int | None = None


@dataclass
class Trace:
    """The worst bounds in each bin of time, for a plot. The bins double in length as the history grows."""

    bin_ns: int = 1
    bins: dict[int, list[int]] = field(default_factory=dict)

    def add(self, at_ns: int, mesh_ns: int, system_ns: int) -> None:
        worst = self.bins.setdefault(at_ns // self.bin_ns, [0, 0])
        worst[0], worst[1] = max(worst[0], mesh_ns), max(worst[1], system_ns)
        while len(self.bins) > 1000:
            bins, self.bins, self.bin_ns = self.bins, {}, self.bin_ns * 2
            for key, each in bins.items():
                self.bins[key // 2] = list(map(max, each, self.bins.get(key // 2, each)))


@dataclass
class ClockFindings:
    proven_ns: int = 0
    worst_ns: int | None = None
    excursions: list[UnprovenSpan] = field(default_factory=list)


@dataclass
class Findings:
    name: str
    clocks: dict[str, ClockFindings]  # those that are audited
    since_ns: int = 0
    until_ns: int = 0
    records: int = 0
    worst_mesh_ns: int | None = None
    worst_system_ns: int | None = None
    gaps: list[UnprovenSpan] = field(default_factory=list)
    steps: list[tuple[int, int]] = field(default_factory=list)  # when, and by how much
    breaks: list[ChainBreak] = field(default_factory=list)
    references: set[str] = field(default_factory=set)
    timescales: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    head: str = NO_HASH
    anchors: set[str] = field(default_factory=set)  # those asked for that are in the chain
    trace: Trace = field(default_factory=Trace)

    @property
    def overall(self) -> ClockFindings:
        """The system clock's bound includes mesh time's, so its excursions include those of mesh time."""
        return self.clocks.get("system") or self.clocks["mesh"]

    @property
    def failed_clocks(self) -> list[str]:
        if self.gaps or self.breaks:
            return list(self.clocks)
        return [name for name, each in self.clocks.items() if not each.proven_ns or each.excursions]

    @property
    def passes(self) -> bool:
        return not self.failed_clocks


def _extend(spans: list[UnprovenSpan], new: UnprovenSpan) -> None:
    last = spans[-1] if spans else None
    if not last or not last.start_ns <= new.start_ns <= last.end_ns + _ROUNDING_NS:
        spans.append(new)
        return
    last.end_ns, last.causes = max(last.end_ns, new.end_ns), list(dict.fromkeys(last.causes + new.causes))
    last.worst_ns = max(filter(None, (last.worst_ns, new.worst_ns)), default=None)


class _HostAuditor:
    def __init__(self, name: str, criteria: Criteria, anchors: Collection[str]) -> None:
        self.found = Findings(name, {each: ClockFindings() for each in criteria.clocks})
        self._criteria, self._anchors = criteria, anchors
        self._context, self._offset_ns = Context(), 0
        self._starts_ns, self._ends_ns = array("q"), array("q")  # of unbroken runs of records
        self._causes: dict[int, str] = {}  # of the gap after each run

    def _note_break(self, found: ChainBreak) -> None:
        if len(self.found.breaks) < MAX_BREAKS:
            self.found.breaks.append(found)

    def _explain_gap(self, cause: str) -> None:
        if self._ends_ns:
            self._causes[self._ends_ns[-1]] = cause

    def read(self, copies: HistoryFile, before: Header | None) -> None:
        history = histories.best_copy(copies)
        for each in histories.disagreements(copies, history):
            self._note_break(each)
        found, header, name = self.found, history.header, history.path.name
        if before and before.chain == header.chain and header.previous != found.head:
            is_next = header.number == before.number + 1
            what = "records were removed from the end of the file" if is_next else "files are missing"
            self._note_break(ChainBreak(str(history.path), 1, f"{what} before this one"))
        elif before and before.chain != header.chain:
            found.notes.append(f"a new chain begins with {name}, and nothing ties it to the one before")
        elif not before and header.previous != NO_HASH:
            found.notes.append(f"the files before {name} were not given, or are past their retention")
        if header.why == "resume":
            self._explain_gap(UNWRITTEN)
        for found.head, record in histories.read(history, self._note_break):
            found.records += 1
            if record and found.head in self._anchors:
                found.anchors.add(found.head)
            if isinstance(record, Stretch):
                self._check_stretch(record)
            elif isinstance(record, Context):
                self._context = record
            elif isinstance(record, Stop):
                self._explain_gap(STOPPED)

    def _check_stretch(self, stretch: Stretch) -> None:
        found, criteria, (start_ns, end_ns) = self.found, self._criteria, stretch.mesh_span
        if stretch.state == "starting":  # it has no mesh time, so the last offset is used
            start_ns, end_ns = start_ns + self._offset_ns, end_ns + self._offset_ns
        else:
            self._offset_ns = stretch.offset_ns + stretch.gain_ns
        start_ns, end_ns = max(start_ns, criteria.since_ns or 0), min(end_ns, criteria.until_ns or 1 << 62)
        if end_ns <= start_ns:
            return
        if self._ends_ns and self._starts_ns[-1] <= start_ns <= self._ends_ns[-1] + _ROUNDING_NS:
            self._ends_ns[-1] = max(self._ends_ns[-1], end_ns)
        else:
            self._starts_ns.append(start_ns)
            self._ends_ns.append(end_ns)
        found.references.update(filter(None, [self._context.reference]))
        found.timescales.update(filter(None, [self._context.timescale]))
        if stretch.step_ns:
            found.steps.append((start_ns, stretch.step_ns))
        causes, system_ns = [str(stretch.state)] * (stretch.state in ("starting", "unsynced")), None
        if (mesh_ns := stretch.utc_bound_ns) is not None:
            max_offset_ns = max(abs(stretch.offset_ns), abs(stretch.offset_ns + stretch.gain_ns))
            system_ns = mesh_ns + stretch.uncertainty_ns + max_offset_ns
            found.worst_mesh_ns = max(found.worst_mesh_ns or 0, mesh_ns)
            found.worst_system_ns = max(found.worst_system_ns or 0, system_ns)
            found.trace.add((start_ns + end_ns) // 2, mesh_ns, system_ns)
        elif stretch.state != "starting":
            causes.append(UNTRACEABLE)
        for name, clock in found.clocks.items():
            bound_ns = mesh_ns if name == "mesh" else system_ns
            if bound_ns is not None and bound_ns > criteria.tolerance_ns:
                over = [OVER, *["holdover"] * (stretch.state == "holdover"), *causes]
                _extend(clock.excursions, UnprovenSpan(start_ns, end_ns, over, bound_ns))
            elif causes:
                _extend(clock.excursions, UnprovenSpan(start_ns, end_ns, list(causes), bound_ns))

    def _gaps(self) -> Iterator[UnprovenSpan]:
        reached_ns = self.found.since_ns
        runs = sorted(zip(self._starts_ns, self._ends_ns, strict=True))
        for start_ns, end_ns in [*runs, (self.found.until_ns, 0)]:
            if start_ns > reached_ns + _ROUNDING_NS:
                yield UnprovenSpan(reached_ns, start_ns, [self._causes.get(reached_ns, NO_RECORD)])
            reached_ns = max(reached_ns, end_ns)

    @property
    def recorded_ns(self) -> list[int]:
        """Its first instant and its last, if it has any."""
        return [min(self._starts_ns), max(self._ends_ns)] if self._starts_ns else []

    def finish(self, since_ns: int, until_ns: int) -> Findings:
        found = self.found
        found.since_ns, found.until_ns = since_ns, until_ns
        found.gaps = list(self._gaps())
        for name, clock in found.clocks.items():
            unordered, clock.excursions = clock.excursions, []
            for each in sorted(unordered, key=lambda each: each.start_ns):
                _extend(clock.excursions, each)
            unproven_ns = sum(each.end_ns - each.start_ns for each in clock.excursions + found.gaps)
            clock.proven_ns = max(found.until_ns - found.since_ns - unproven_ns, 0)
            clock.worst_ns = found.worst_mesh_ns if name == "mesh" else found.worst_system_ns
        if not self._starts_ns:
            found.notes.append("no record falls in the period")
        return found


def audit_hosts(
    files: dict[str, list[HistoryFile]],
    criteria: Criteria,
    anchors: Collection[str],
    advance: Callable[[], None],
) -> list[Findings]:
    """All over one period, which by default runs from the first record of any host to the last."""
    auditors = [_HostAuditor(name, criteria, anchors) for name in files]
    for auditor, own in zip(auditors, files.values(), strict=True):
        before = None
        for history in own:
            auditor.read(history, before)
            before = history.header
            advance()
    recorded_ns = [ns for each in auditors for ns in each.recorded_ns]
    since_ns = criteria.since_ns or min(recorded_ns, default=criteria.until_ns or 0)
    until_ns = criteria.until_ns or max(recorded_ns, default=since_ns)
    return [each.finish(since_ns, until_ns) for each in auditors]
