"""Decodes replies to queries."""

import dataclasses
import zlib
from collections import defaultdict
from statistics import median_low
from typing import Annotated, Literal, NamedTuple, TypeVar

import msgspec

from huygens._errors import Unavailable
from huygens._fabric import FabricLink, FabricRoute
from huygens._types import Delay, HostClock, State
from huygens.core.flows.figures import FlowFigures
from huygens.core.protocol.messages import ClockSummary, Group, Member, Name, Network, Path, Span, Whole

MAX_BYTES = 256 << 20
PAGE_BYTES = 8192
_T = TypeVar("_T")


def _decode(data: bytes, kind: type[_T], *, compressed: bool = False) -> _T:
    try:
        return msgspec.msgpack.decode(
            zlib.decompressobj().decompress(data, MAX_BYTES) if compressed else data, type=kind
        )
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, zlib.error):
        raise Unavailable("another host sent an answer that cannot be read") from None


def read_path(data: bytes) -> Delay:
    return _decode(data, Path).as_delay()


def read_hosts(data: bytes) -> tuple[int, list[str]]:
    """The members' digest, and their names."""
    return _decode(data, tuple[Whole, list[Name]], compressed=True)


class ListedMember(Member, frozen=True):
    rack: Group | None = None


class MemberRow(NamedTuple):
    member: ListedMember
    age_ns: Span  # of its last report
    is_heard: bool
    clock_summary: ClockSummary | None


def read_members(data: bytes) -> list[MemberRow]:
    return _decode(data, list[MemberRow], compressed=True)


def read_clocks(data: bytes) -> list[HostClock]:
    rows = _decode(
        data,
        list[tuple[Name, Span, Literal["", "silent", "stopped"], ClockSummary | None, Span]],
        compressed=True,
    )
    return [
        HostClock(
            name, clock_summary.state, clock_summary.offset_ns, clock_summary.error_ns, bound_ns, age_ns
        )
        if clock_summary and not absence
        else HostClock(name, absence or State.STARTING, None, None, None, age_ns)
        for name, age_ns, absence, clock_summary, bound_ns in rows
    ]


def read_paths(data: bytes) -> list[Delay]:
    """A path's figures are its receiver's. Its sender's are used only if the receiver is not reporting."""
    reports = _decode(data, list[tuple[Name, Span, bytes]], compressed=True)
    reporting = {name for name, _, _ in reports}
    delays = [
        dataclasses.replace(path.as_delay(), age_ns=path.age_ns + age_ns)
        for name, age_ns, paths in reports
        for path in _decode(paths, list[Path])
        if path.dst == name or path.dst not in reporting
    ]
    return sorted(delays, key=lambda delay: (delay.src, delay.dst, delay.network))


def read_fabric(data: bytes) -> list[FabricLink]:
    return _decode(data, list[FabricLink], compressed=True)


class TracedFlows(NamedTuple):
    network: Network
    is_complete: bool
    hops: list[list[Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f:.]{0,45}\Z")]]]


def read_hops(data: bytes) -> TracedFlows:
    return _decode(data, TracedFlows)


def read_flows(data: bytes) -> list[FlowFigures]:
    return _decode(data, list[FlowFigures])


def _with_one_last_hop(routes: list[list[str]]) -> list[list[str]]:
    """The last switch may answer from any of its uplinks. One address then follows several others."""
    endings = {tuple(hops[-2:]) for hops in routes if len(hops) > 1 and all(hops[-2:])}
    last_hops = {last for _, last in endings}
    if len(last_hops) == len(endings):
        return routes
    return [[*hops[:-1], min(last_hops)] if hops and hops[-1] else hops for hops in routes]


def join_routes(src: str, dst: str, traced: TracedFlows, figures: list[FlowFigures]) -> list[FabricRoute]:
    """Flows with the same hops are one route, unless only some are dead. The worst comes first."""
    routes: dict[tuple[tuple[str, ...], bool], list[FlowFigures]] = defaultdict(list)
    for flow, hops in enumerate(_with_one_last_hop(traced.hops)):
        own = figures[flow] if flow < len(figures) else FlowFigures(0.0, 0, None)
        routes[tuple(hops), own.loss == 1].append(own)
    joined = []
    for (known, _), flows in sorted(routes.items()):
        sent, delays_ns = (
            sum(each.sent for each in flows),
            [each.delay_ns for each in flows if each.delay_ns is not None],
        )
        loss = sum(each.loss * each.sent for each in flows) / sent if sent else None
        shown, delay_ns = [each or None for each in known], median_low(delays_ns) if delays_ns else None
        joined.append(FabricRoute(src, dst, traced.network, shown, len(flows), loss, sent, delay_ns))
    return sorted(joined, key=lambda each: -(each.loss or 0))
