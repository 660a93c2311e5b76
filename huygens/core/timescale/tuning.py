"""When a timescale starts, and how it is kept true for hosts in holdover."""

from dataclasses import dataclass

from huygens._units import MINUTE, MS, SECOND


@dataclass(frozen=True)
class TimescaleTuning:
    # service.py
    defer_ns: int = 2 * SECOND  # before founding, for each coordinator listed earlier, which may be about to
    settle_ns: int = 3 * SECOND  # for hosts to take up a new timescale
    in_flight_ns: int = 200 * MS  # a report that comes this soon after a founding is of the old timescale
    no_quorum_ns: int = 10 * MINUTE  # before the old timescale is given up; most splits heal sooner
    uncounted_ns: int = 10 * SECOND  # the same, if most hosts are here but too few of them may vote
    resumed_within_ns: int = 10 * SECOND  # of being synced: such a coordinator need not listen first

    # timescale.py
    max_echoes: int = 64  # hosts that keep the tracking for the next leader; all would enlarge every report

    # founding.py
    # A reference this far from its own oscillator, and from most others, is in a slew.
    slew_rate: float = 150e-6
    slew_lasts_ns: int = 30 * SECOND  # unless it has kept that up for so long

    # anchor.py
    settled_rate: float = 0.2e-6  # a host that knows its rate less well has large corrections still to come
    move_after_solutions: int = 30  # in the wrong cluster; each move widens the bounds for a while

    # jumps.py
    max_near_move_ns: int = MS  # of a host in the anchor's cluster, unless some clock jumped

    # holdover.py
    steering_share: float = 0.25  # of `max_drift`, for steering toward UTC
    handover_share: float = 0.25  # of it, for moving the anchor; the rest is left to the oscillator
    late_ns: int = 4 * SECOND  # a host may follow a solution for this long after its last report
    max_limits: int = 256  # kept of past solutions; older ones are merged, which only narrows them

    # inconsistent_hosts.py
    min_inconsistent_links: int = 3  # fewer cannot tell a host from a path


TIMESCALE = TimescaleTuning()
