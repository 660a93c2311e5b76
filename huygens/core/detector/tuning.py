"""When a link counts as lost or degraded. An interval is half a second."""

from dataclasses import dataclass

from huygens._units import DAY, MS, SECOND, US


@dataclass(frozen=True)
class DetectorTuning:
    # link_state.py
    new_link_ns: int = 3 * SECOND  # for a new neighbour to hear of us
    slowed_quiet_rounds: int = 60  # without a probe, from a peer that sends one train in 16
    flow_quiet_rounds: int = 5  # times the usual, once only the other flows are heard: they are fewer
    tcp_check_every_ns: int = SECOND  # of a healthy peer, so that a new firewall is not taken for its death
    tcp_check_timeout_ns: int = 200 * MS  # beyond two round trips; a kernel answers at once
    tcp_failures_to_block: int = 6  # in a row; packet loss seldom causes so many
    connect_gap_ns: int = 38 * MS  # between connections to a silent peer; a kernel answers far sooner
    lost_at_connects: int = 3  # it is then lost
    min_dead_at_connects: int = 8  # and then dead: 0.39 s after its last probe, which outlasts a failover
    max_dead_at_connects: int = 24  # on a lossy path; it bounds the wait, to a second
    unlucky_chance: float = 1e-6  # that a path's usual loss takes every connection of one observer
    answered_gap_ns: int = 400 * MS  # between connections to a kernel whose daemon is silent
    dead_gap_ns: int = 900 * MS  # between those to a dead host: one in every report
    max_round_trip_ns: int = 500 * MS  # allowed for; more is a queue, and must not delay a verdict
    lapsed_ns: int = 5 * SECOND  # for which a link that came back is not yet steady
    flaps_per_minute: int = 3  # one or two may be a restart of a switch

    # link_monitor.py
    loss_fresh_ns: int = 2 * SECOND  # after the last probe; then it is silence, not loss
    same_instant_ns: int = 60 * MS  # the last probes of a dead host, on two links, are at most this far apart
    tcp_answer_ns: int = 2 * SECOND  # the daemon has closed the connection by then

    # mtu_probe.py
    mtu_every_intervals: int = 10  # seldom, since they are large; one that is missed is repeated in each
    mtu_misses: int = 8  # in a row; random loss seldom causes so many

    # loss.py
    loss_intervals: int = 10  # 600 probes count, enough to see 2 %
    ignored_intervals: int = 2  # the worst of them: one outage is not loss
    lossy_share: float = 0.02  # well above a healthy fabric's, and enough to slow TCP
    still_lossy_share: float = 0.012  # lower, against flapping
    trial_intervals: int = 4  # after a move; two good ones in a row put the fault on the old route
    min_lost_probes: int = 6  # two trains to stay lossy, and four to become so
    peak_quantile: float = 0.95  # of an interval's delays: a queue that drops probes is full about so often
    near_peak_share: float = 0.5  # of that queue; TCP halves its window at most
    full_gaps_share: float = 0.6  # of the gaps, to blame the queue; random loss in a busy one gives a third
    min_gaps: int = 4  # fewer may all be at a full queue by chance
    max_queue_loss: float = 0.2  # TCP loses so much at a window of two packets, its least
    burst_gap_ratio: float = 1.4  # to the length of a random loss's gaps; whole trains give 3
    train_end_sigmas: float = 3  # over the loss of the starts; one path alone blames nobody

    # delay.py
    full_queue_share: float = 1 / 3  # of the excess that is slow: a 100 Gbit/s port is full at about 0.1 ms
    delay_intervals: int = 8  # longer than a burst of traffic
    slow_intervals: int = 6  # of those, to be slow
    still_slow_intervals: int = 3  # fewer, against flapping
    min_excess_ns: int = 300 * US  # over the baseline; a busy host adds less
    excess_share: float = 0.5  # of the baseline, if that is more: long paths vary more
    clock_sigmas: int = 5  # of the clocks' error, which must not pass for delay
    baseline_intervals: int = 4  # before a new baseline is trusted
    baseline_fall_gain: float = 0.25  # in each interval: a lower delay is the truer one
    baseline_rise_gain: float = 1 / 1200  # in each interval: ten minutes, so it does not follow a queue
    new_baseline_ns: int = DAY  # a path that is slow for so long has changed for good
    max_clock_error_ns: int = 100 * MS  # with more, the clocks cannot tell the direction of a queue
    delay_fresh_ns: int = 3 * SECOND  # a path with no later measurement is not called slow

    # reporter.py
    watched_ns: int = 3 * SECOND  # after the last call of `watch`, which each open stream repeats
    update_overdue_ns: int = 1200 * MS  # an update was lost, so a host that is watched asks for another
    max_pages_per_interval: int = 500  # of the log, that one host serves to others
    # With no leader; before the view goes stale, so that a reader is told why.
    partitioned_ns: int = 1800 * MS


DETECTOR = DetectorTuning()
