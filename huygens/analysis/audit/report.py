"""An audit's result, as text and as JSON."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from huygens._json import rfc3339
from huygens._units import MS, US, format_duration, some
from huygens.analysis.audit.findings import ClockFindings, Criteria, Findings, UnprovenSpan
from huygens.analysis.histories import Unused

PRESETS = {
    "mifid2-100us": (100 * US, "MiFID II, high-frequency trading and the fastest venues"),
    "mifid2-1ms": (MS, "MiFID II, other electronic trading"),
    "cat-100us": (100 * US, "FINRA CAT, exchanges"),
    "cat-50ms": (50 * MS, "FINRA CAT, industry members"),
}
DISCLAIMER = (
    "This is evidence, not a certification. It relies on each reference's own report of its distance from "
    "UTC. The hash chain shows edits and removals inside a history. It cannot show that the newest or "
    "oldest records were cut off, or that someone who could write the files rewrote them all, unless a "
    "hash was kept elsewhere."
)
CLOCKS = {"mesh": "mesh time", "system": "the system clock"}


def instant(ns: int) -> str:
    return rfc3339(ns)[:23] + "Z"


def _instant_fields(name: str, ns: int) -> dict[str, object]:
    return {f"{name}_ns": ns, f"{name}_rfc3339": rfc3339(ns)}


def _span(span: UnprovenSpan) -> dict[str, object]:
    ends = _instant_fields("start", span.start_ns) | _instant_fields("end", span.end_ns)
    return ends | {
        "duration_ns": span.end_ns - span.start_ns,
        "causes": span.causes,
        "worst_ns": span.worst_ns,
    }


def _clock(host: Findings, name: str) -> dict[str, object]:
    clock = host.clocks[name]
    return {
        "passes": name not in host.failed_clocks,
        "proven_ns": clock.proven_ns,
        "worst_ns": clock.worst_ns,
        "excursions": list(map(_span, clock.excursions)),
    }


def proven_share(host: Findings, clock: ClockFindings) -> str:
    """Rounded down, so that 100 % means all."""
    return f"{clock.proven_ns * 100_000 // max(host.until_ns - host.since_ns, 1) / 1000:g} %"


def span_rows(host: Findings) -> list[list[str]]:
    """What is the same for both clocks gets one row."""
    clocks: dict[tuple[int, int, str, str, str], str] = {}
    for name, clock in host.clocks.items():
        for kind, spans in (("excursion", clock.excursions), ("gap", host.gaps)):
            for each in spans:
                key = each.start_ns, each.end_ns, kind, ", ".join(each.causes), format_duration(each.worst_ns)
                clocks[key] = "both" if clocks.get(key, name) != name else name
    return [
        [kind, name, instant(start_ns), instant(end_ns), why, format_duration(end_ns - start_ns), worst]
        for (start_ns, end_ns, kind, why, worst), name in sorted(clocks.items())
    ]


class Audit(NamedTuple):
    criteria: Criteria
    preset: str | None
    hosts: list[Findings]
    unused: list[Unused]
    lost_anchors: list[str]

    @property
    def passes(self) -> bool:
        return all(each.passes for each in self.hosts) and not self.unused and not self.lost_anchors

    @property
    def failed_clocks(self) -> list[str]:
        return [
            name for name in self.criteria.clocks if any(name in each.failed_clocks for each in self.hosts)
        ]

    @property
    def question(self) -> str:
        rule = f" ({PRESETS[self.preset][1]})" if self.preset else ""
        verb = "Were" if self.criteria.clock == "both" else "Was"
        clocks = " and ".join(CLOCKS[each] for each in self.criteria.clocks)
        return f"{verb} {clocks} within {format_duration(self.criteria.tolerance_ns)} of UTC{rule}?"

    @property
    def answer(self) -> str:
        if not self.failed_clocks:
            unused = f": {some(each.path for each in self.unused)} could not be judged" * bool(self.unused)
            return "Yes, throughout." if self.passes else f"Not proven{unused}."
        failed = {
            name: [each.name for each in self.hosts if name in each.failed_clocks]
            for name in self.failed_clocks
        }
        if failed.get("mesh") == failed.get("system"):
            return f"Not proven for either clock on {some(failed['mesh'])}."
        failures = (f"{CLOCKS[name]} on {some(hosts)}" for name, hosts in failed.items())
        return f"Not proven for {'; nor for '.join(failures)}."

    def summary_rows(self) -> list[list[str]]:
        return [
            [
                each.name,
                name,
                "FAIL" if name in each.failed_clocks else "pass",
                *(instant(ns) if ns else "-" for ns in (each.since_ns, each.until_ns)),
                proven_share(each, clock),
                format_duration(clock.worst_ns),
                *(str(len(found)) for found in (clock.excursions, each.gaps, each.breaks)),
            ]
            for each in self.hosts
            for name, clock in each.clocks.items()
        ]

    def warnings(self) -> Iterator[str]:
        yield from (f"{each.path} was not judged: {each.why}." for each in self.unused)
        since_ns, until_ns = self.criteria.since_ns, self.criteria.until_ns
        if short := [
            each.name
            for each in self.hosts
            for gap in each.gaps
            if (not since_ns and gap.start_ns == each.since_ns)
            or (not until_ns and gap.end_ns == each.until_ns)
        ]:
            yield (
                f"The history of {some(set(short))} begins later or ends earlier than another host's. "
                "To judge a shorter period, give --since and --until."
            )
        for each in self.lost_anchors:
            yield (
                f"No record has the hash {each}: a history was truncated or rewritten, or "
                "that file is not here."
            )
        too_far = {
            each.name: ns
            for each in self.hosts
            if (ns := each.worst_system_ns or 0) > self.criteria.tolerance_ns
        }
        if too_far and self.criteria.clock == "mesh":
            yield (
                f"The system clock of {some(too_far)} may have been up to "
                f"{format_duration(max(too_far.values()))} from "
                "UTC. This audit leaves it out: if any of your timestamps come from it, drop --clock mesh."
            )
        elif self.criteria.clock == "both" and self.failed_clocks == ["system"]:
            yield (
                f'Only the system clock failed, on {some(too_far)}. Mode "chrony" or "steer" keeps it on '
                "mesh time. If none of your timestamps come from it, audit with --clock mesh."
            )

    def document(self) -> dict[str, Any]:
        hosts = [
            {
                "name": each.name,
                "passes": each.passes,
                "failed_clocks": each.failed_clocks,
                **_instant_fields("since", each.since_ns),
                **_instant_fields("until", each.until_ns),
                "proven_ns": each.overall.proven_ns,
                "worst_utc_bound_ns": each.worst_mesh_ns,
                "worst_system_utc_bound_ns": each.worst_system_ns,
                "excursions": list(map(_span, each.overall.excursions)),
                "clocks": {name: _clock(each, name) for name in each.clocks},
                "gaps": list(map(_span, each.gaps)),
                "steps": [_instant_fields("at", at_ns) | {"step_ns": ns} for at_ns, ns in each.steps],
                "breaks": [found._asdict() for found in each.breaks],
                "references": sorted(each.references),
                "timescales": sorted(each.timescales),
                "records": each.records,
                "head": each.head,
                "notes": each.notes,
            }
            for each in self.hosts
        ]
        criteria = {
            "tolerance_ns": self.criteria.tolerance_ns,
            "preset": self.preset,
            "clock": self.criteria.clock,
        }
        result = {"passes": self.passes, "failed_clocks": self.failed_clocks}
        return {**result, **criteria, "hosts": hosts, "warnings": list(self.warnings())}


SUMMARY_HEADINGS = (
    "Host",
    "Clock",
    "Result",
    "From",
    "To",
    "Proven",
    "Worst bound",
    "Excursions",
    "Gaps",
    "Breaks",
)
SPAN_HEADINGS = "What", "Clock", "From", "To", "Why", "Lasted", "Worst bound"
