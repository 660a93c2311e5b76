"""An audit's result, and the words and JSON in which it is told."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from huygens._json import rfc3339
from huygens._units import MS, US, format_duration, some
from huygens.analysis.audit.examination import Findings, Lapse, Terms
from huygens.analysis.histories import Break

PRESETS = {
    "mifid2-100us": (100 * US, "MiFID II, high-frequency trading and the fastest venues"),
    "mifid2-1ms": (MS, "MiFID II, other electronic trading"),
    "cat-100us": (100 * US, "FINRA CAT, exchanges"),
    "cat-50ms": (50 * MS, "FINRA CAT, industry members"),
}
DISCLAIMER = (
    "This is evidence, not a certification. It rests on the references' own word for their distance from "
    "UTC. The hash chain shows edits and removals inside a history. It cannot show that the newest or "
    "oldest records were cut off, or that someone who could write the files made them all anew, unless a "
    "hash was kept elsewhere."
)
CLOCKS = {"mesh": "mesh time", "system": "the system clock"}


def instant(ns: int) -> str:
    return rfc3339(ns)[:23] + "Z"


def _with_twin(name: str, ns: int) -> dict[str, object]:
    return {f"{name}_ns": ns, f"{name}_rfc3339": rfc3339(ns)}


def _lapse(lapse: Lapse) -> dict[str, object]:
    ends = _with_twin("start", lapse.start_ns) | _with_twin("end", lapse.end_ns)
    return ends | {
        "duration_ns": lapse.end_ns - lapse.start_ns,
        "causes": lapse.causes,
        "worst_ns": lapse.worst_ns,
    }


def proven_share(host: Findings) -> str:
    """Rounded down, so that 100 % means all."""
    return f"{host.proven_ns * 100_000 // max(host.until_ns - host.since_ns, 1) / 1000:g} %"


def lapse_rows(host: Findings) -> list[list[str]]:
    kinds = [("excursion", each) for each in host.excursions] + [("gap", each) for each in host.gaps]
    return [
        [
            kind,
            instant(each.start_ns),
            instant(each.end_ns),
            ", ".join(each.causes),
            format_duration(each.end_ns - each.start_ns),
            format_duration(each.worst_ns),
        ]
        for kind, each in sorted(kinds, key=lambda each: each[1].start_ns)
    ]


class Audit(NamedTuple):
    terms: Terms
    preset: str | None
    hosts: list[Findings]
    strays: list[Break]  # files that belong to no host
    lost_anchors: list[str]

    @property
    def passes(self) -> bool:
        return all(each.passes for each in self.hosts) and not self.strays and not self.lost_anchors

    @property
    def question(self) -> str:
        rule = f" ({PRESETS[self.preset][1]})" if self.preset else ""
        return (
            f"Was {CLOCKS[self.terms.clock]} within {format_duration(self.terms.tolerance_ns)} of UTC{rule}?"
        )

    def summary_rows(self) -> list[list[str]]:
        return [
            [
                each.name,
                "pass" if each.passes else "FAIL",
                *(instant(ns) if ns else "-" for ns in (each.since_ns, each.until_ns)),
                proven_share(each),
                format_duration(each.worst_mesh_ns if self.terms.clock == "mesh" else each.worst_system_ns),
                *(str(len(found)) for found in (each.excursions, each.gaps, each.breaks)),
            ]
            for each in self.hosts
        ]

    def warnings(self) -> Iterator[str]:
        yield from (f"{each.file}: {each.why}." for each in self.strays)
        for each in self.lost_anchors:
            yield (
                f"No record has the hash {each}: a history was cut short or made anew, or "
                "that file is not here."
            )
        adrift = {
            each.name: ns
            for each in self.hosts
            if (ns := each.worst_system_ns or 0) > self.terms.tolerance_ns
        }
        if adrift and self.terms.clock == "mesh":
            yield (
                f"The system clock of {some(adrift)} may have been up to "
                f"{format_duration(max(adrift.values()))} from "
                "UTC. If your timestamps come from it, audit with --clock system."
            )

    def document(self) -> dict[str, Any]:
        hosts = [
            {
                "name": each.name,
                "passes": each.passes,
                **_with_twin("since", each.since_ns),
                **_with_twin("until", each.until_ns),
                "proven_ns": each.proven_ns,
                "worst_utc_bound_ns": each.worst_mesh_ns,
                "worst_system_utc_bound_ns": each.worst_system_ns,
                "excursions": list(map(_lapse, each.excursions)),
                "gaps": list(map(_lapse, each.gaps)),
                "steps": [_with_twin("at", at_ns) | {"step_ns": ns} for at_ns, ns in each.steps],
                "breaks": [found._asdict() for found in each.breaks],
                "references": sorted(each.references),
                "timescales": sorted(each.timescales),
                "records": each.records,
                "head": each.head,
                "notes": each.notes,
            }
            for each in self.hosts
        ]
        terms = {"tolerance_ns": self.terms.tolerance_ns, "preset": self.preset, "clock": self.terms.clock}
        return {"passes": self.passes, **terms, "hosts": hosts, "warnings": list(self.warnings())}


SUMMARY_HEADINGS = "Host", "Result", "From", "To", "Proven", "Worst bound", "Excursions", "Gaps", "Breaks"
LAPSE_HEADINGS = "What", "From", "To", "Why", "Lasted", "Worst bound"
