"""How flows are probed, traced and chosen. A sweep is one probe on each flow."""

from dataclasses import dataclass

from huygens._units import MINUTE, MS, SECOND


@dataclass(frozen=True)
class FlowsTuning:
    # sender.py
    stride: int = 5  # times the link's own: a sweep takes 0.53 s, and adds a fifth to its packets

    # choice.py
    slow_intervals: int = 4  # in a row, before the clock looks for a quicker route; sooner than a verdict
    silent_gap_ns: int = 300 * MS  # between requests to leave a dead route: a round trip, and a few probes
    trial_ns: int = 1400 * MS  # of a new route, in which its loss shows
    quick_moves: int = 3  # if as many routes are bad, the fault is common to all
    min_hold_ns: int = 10 * SECOND  # then between moves, doubling, since each may shift the offset
    max_hold_ns: int = 10 * MINUTE
    calm_ns: int = MINUTE  # without trouble, after which moves are quick again
    request_flows: int = 6  # that carry a request, when the way back may be dead too

    # tracer.py
    fleet_traces_per_s: int = 2000  # shared by all hosts; a switch answers some hundred a second
    min_traces_per_s: float = 0.25  # of a host, so that the largest mesh is traced within an hour
    max_traces_per_s: int = 16
    backed_off_per_s: int = 4  # where many go unanswered: Linux answers one host once a second
    retry_ns: int = SECOND  # after a hop has not answered, doubling
    refresh_ns: int = 8 * MINUTE  # of each hop; one that has changed brings the others forward
    hurry_ns: int = 2 * SECOND  # after each question of `huygens trace`, which repeats them
    retrace_gap_ns: int = 30 * SECOND  # for a flow that stays troubled
    silent_hop_misses: int = 12  # with no answer on any flow of a path: only one goes on asking that hop
    first_hop_answers: int = 5  # alike, to take it for every flow's; two gateways would have shown

    # links/flow_table.py
    routes_gap_ns: int = 2 * SECOND  # between lists of routes to one coordinator
    routes_gap_per_host_ns: int = 10 * MS  # so that it is sent a hundred a second at most


FLOWS_TUNING = FlowsTuning()
