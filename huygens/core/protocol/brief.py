"""Shortens a report to a Brief, and makes it whole again. Most of a large coordinator's work is decoding."""

from msgspec.structs import replace

from huygens._types import State
from huygens.core.protocol.messages import Brief, ClockSummary, Line, Report, SolutionId


def standing_part(report: Report) -> Report:
    """What a brief leaves out."""
    return replace(
        report,
        raw_ns=0,
        solution_id=None,
        line=None,
        bound_ns=0,
        rate_error=0.0,
        clock_summary=None,
        health=None,
        edges=b"",
        paths=b"",
        calm_flows=b"",
        flows=b"",
    )


def shortened(report: Report, since: int) -> Brief | None:
    """None unless its host is synced, and is no reference."""
    solution, line, shown = report.solution_id, report.line, report.clock_summary
    if not (report.synced and solution and line and shown and report.health) or report.reference:
        return None
    return Brief(
        since,
        report.health,
        report.raw_ns,
        solution.timescale,
        solution.solved_ns,
        solution.electorate,
        line.at(report.raw_ns),
        line.rate,
        report.bound_ns,
        report.rate_error,
        shown.error_ns,
        shown.offset_ns,
        shown.bound_ns,
        report.edges,
        report.paths,
        report.calm_flows,
        report.flows,
    )


def completed(brief: Brief, full: Report) -> Report:
    return replace(
        full,
        raw_ns=brief.raw_ns,
        solution_id=SolutionId(brief.timescale, brief.solved_ns, brief.electorate),
        line=Line(brief.raw_ns, brief.line_ns, brief.line_rate),
        bound_ns=brief.bound_ns,
        rate_error=brief.rate_error,
        clock_summary=ClockSummary(
            State.SYNCED, brief.shown_error_ns, brief.shown_offset_ns, brief.shown_bound_ns
        ),
        health=brief.health,
        edges=brief.edges,
        paths=brief.paths,
        calm_flows=brief.calm_flows,
        flows=brief.flows,
    )
