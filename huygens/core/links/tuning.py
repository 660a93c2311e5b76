"""How long links last, and how their delays are bounded."""

from dataclasses import dataclass

from huygens._units import MINUTE, SECOND


@dataclass(frozen=True)
class LinksTuning:
    # table.py
    max_on_demand: int = 32  # links beyond the neighbours; bounds what queries can cost a host
    on_demand_ns: int = MINUTE  # after the last query, so that one that is repeated is answered at once
    linger_ns: int = 5 * SECOND  # a coordinator that has just started may not know every neighbour yet

    # link.py
    fresh_line_ns: int = 3 * SECOND  # a host in holdover drifts, which is no fault of the path
    slow_after_ns: int = 2 * SECOND  # of silence, after which the peer is probed only seldom

    # delay_meter.py
    stamp_age_ns: int = 2 * SECOND  # clocks are compared at probes up to about this old
    rate_sigmas: int = 4  # of a measured rate, that a bound allows for


LINKS = LinksTuning()
