"""The links between switches, and the routes between hosts, as the client returns them."""

from dataclasses import dataclass, field

from huygens._types import check_delay_arguments


@dataclass(frozen=True, slots=True)
class FabricLink:
    """One direction of a link between two switches, over a recent window."""

    network: str
    hop: list[str] = field(hash=False)  # its two ends, as addresses: from, and to
    switches: list[str] = field(hash=False)  # the one address by which each end's switch is known
    tiers: list[int] = field(hash=False)  # of each switch: 1 is next to the hosts
    racks: list[str | None] = field(hash=False)  # the `rack` label of the hosts on each switch
    loss: float | None = None  # None if no probe is known to have crossed it
    queue_ns: int | None = None
    sent: int = 0
    flows: int = 0
    window_ns: int = 0
    incident: str | None = None  # the id of the open incident that names it, or one of its switches


@dataclass(frozen=True, slots=True)
class FabricRoute:
    """One of the equal-cost routes from one host to another, over a recent window."""

    src: str
    dst: str
    network: str
    hops: list[str | None] = field(hash=False)  # None where a switch has not answered
    flows: int = 0  # that take it
    loss: float | None = None
    sent: int = 0
    delay_ns: int | None = None  # one way


def check_trace_arguments(src: str, dst: str, timeout: float) -> None:
    check_delay_arguments(src, dst, 1, timeout)
