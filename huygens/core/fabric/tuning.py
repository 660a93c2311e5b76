"""When a link or a switch is at fault. A step is a second, or the interval between reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FabricTuning:
    # route_table.py
    max_addresses: int = 1_000_000  # of routers; bounds a coordinator's memory
    max_paths: int = 160_000  # likewise: those of 20,000 hosts, which sample a larger fabric

    # switches.py
    min_alias_flows: int = 2  # that must agree, since one trace may span a change of route
    max_sibling_share: float = 0.5  # of a switch's next hops that can be one switch, by parallel links

    # evidence.py
    seen_steps: int = 2  # for which a path's last report stands
    excused_steps: int = 3  # after a fault or a silence, in which its losses are still being reported

    # bursts.py
    burst_probes: int = 3  # lost in one second at one port, on top of the next
    burst_ratio: float = 3  # times its usual number
    burst_s: int = 5  # of a window, or the next if that is more, that bursts may fill; more is a fault
    bursts_share: float = 0.25

    # inference.py. Scores are log-likelihood ratios.
    min_score: float = 10  # for a cause to be worth looking at
    firm_score: float = 20  # to report it: chance gives that once in years, among a million links
    min_rate_ratio: float = 3  # of its flows to all others, or it does not stand out
    tied_score: float = 5  # within which the evidence cannot tell two links apart
    max_causes: int = 512  # in one search; bounds its time
    part_penalty: float = 3  # for each part, when several would explain a cause better
    alike_share: float = 0.8  # of its flows that must be bad for a cause to stand against its parts
    max_parts: int = 24  # more are taken for the whole

    # diagnosis.py
    dead_missed: int = 2  # probes in a row, on nearly every flow of a link: routing would have healed a blip
    long_dead_missed: int = 8  # on some of its flows only; random loss seldom takes so many
    new_missed: int = 4  # at most, while a dead link waits for other links that are failing
    failing_share: float = 0.3  # of the flows of one of those, that have missed a probe
    whole_share: float = 0.9  # of a cause's flows, for all of its routes to be dead
    min_bad_flows: int = 3
    queued_reports: int = 3  # of the last eight, to keep a host from being blamed for the queue
    early_share: float = 0.5  # of some element's flows, for so few reports to count
    standing_reports: int = 6  # to take it for the cause of its flows' loss
    all_reports: int = 8
    unbroken_steps: int = 3  # with a queue in all of those, to report it: a busy link's bursts run together
    standing_steps: int = 30  # likewise, for one that empties now and then
    common_share: float = 0.7  # of a cause's flows, for a queue or loss to be common to its routes
    windows_s: tuple[int, ...] = (12, 42, 180)  # of loss: for about 3 %, 1 % and 0.1 %
    window_every_steps: tuple[int, ...] = (1, 2, 6)
    flows_per_step: int = 200_000  # a larger fabric's loss is searched less often
    min_lost_probes: int = 8  # to keep a host from being blamed
    firm_lost_probes: int = 20
    blocks: int = 6  # of a window
    steady_blocks: int = 5  # of those, with their share of the loss: a burst of traffic drops packets too
    steady_share: float = 0.4
    current_probes: int = 10  # the last that should have been lost; if few were, it has been repaired
    partial_sigmas: float = 6  # for the same flows to be lossy in both halves of a window
    rack_partial_sigmas: float = 3  # likewise, where that changes only the words
    min_loss: float = 0.0005  # the busiest links of a healthy fabric drop nearly as much
    min_loss_sigmas: float = 3  # by which the count must exceed that
    slight_loss: float = 0.005  # a busy link's bursts can add up to less than this, all the time
    queued_loss_share: float = 0.4  # of a slight or short loss, that came with a queue, to blame bursts
    min_hidden_loss: float = 0.005  # on routes whose hops are not known

    # monitor.py
    resume_steps: int = 4  # for the flows of a host that is heard again to have resumed
    remnant_share: float = 0.1  # of an incident's loss; less, in a long window, does not keep it open
    staged_flows_per_step: int = 1_500_000  # in all stages of a new topology; about half a second
    flows_per_rebuild_step: int = 20_000  # so that a large fabric's topology takes a small share of the time


FABRIC = FabricTuning()
