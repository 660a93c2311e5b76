"""How long links last, and how their delays are bounded."""

from dataclasses import dataclass

from huygens._units import MINUTE, SECOND


@dataclass(frozen=True)
class LinksTuning:
    # table.py
    max_on_demand: int = 32  # links beyond the neighbours; bounds what queries can cost a host
    on_demand_ns: int = MINUTE  # after the last query, so that one that is repeated is answered at once
    linger_ns: int = 5 * SECOND  # a coordinator that has just started may not know every neighbour yet

    # plan.py
    secondary_links_alone: int = 4  # on a host's only secondary network; one fewer for each further one
    min_secondary_links: int = 2  # on each network; fewer cannot tell a host from a path
    spare_secondary_links: int = 3  # more, in place of those that fail; bounds what a fault costs
    max_stride: int = 16  # rounds a train: still one in each interval
    trial_ns: int = 3 * SECOND  # of a secondary link: several handshakes
    retry_ns: int = 30 * SECOND  # after a trial that failed; a port can take as long to start forwarding

    # link.py
    sparse_stride: int = 8  # from which stamps cost more than the probes do, and are sent once a second
    fresh_line_ns: int = 3 * SECOND  # a host in holdover drifts, which is no fault of the path
    slow_after_ns: int = 2 * SECOND  # of silence, after which the peer is probed only seldom

    # probe_rate.py
    settling_ns: int = 10 * SECOND  # at the full rate, in which a new link learns its noise and its latency
    troubled_ns: int = 6 * SECOND  # likewise, after each sign of trouble; longer than loss is counted for
    needless_error_share: float = 0.005  # of the floor delay; NICs and cables differ by more

    # delay_meter.py
    stamp_age_ns: int = 2 * SECOND  # clocks are compared at probes up to about this old
    rate_sigmas: int = 4  # of a measured rate, that a bound allows for


LINKS = LinksTuning()
