"""The estimator's thresholds. A window is one second of one link's probes."""

from dataclasses import dataclass

from huygens._units import SECOND


@dataclass(frozen=True)
class EstimatorTuning:
    # purity.py
    min_guard_ns: float = 100.0  # a pair's gap may always change by this: the stamps' own resolution
    guard_per_noise: float = 4.0  # wide enough to pass nearly every unqueued pair
    band_per_guard: float = 2.0  # a delay has the noise of both hosts' stamps
    noise_pairs: int = 8  # the quickest of a window, which show what stamp noise alone does to a gap
    noise_per_spread: float = 2.0  # converts the spread of the lowest delays to the noise of a gap
    cluster_points: int = 3  # this many, close together, are unlikely all to have queued
    noise_windows: int = 15  # in the median of the noise, so that a burst does not widen the guard

    # sample_filter.py
    min_pure_pairs: int = 4  # with fewer, single packets make the better fit
    max_stamp_noise_ns: float = 500.0  # if pairs show more, even the quickest may have queued
    held_share: float = 0.75  # of the pairs, slower than the probe before them; queues give a third
    min_pure_share: float = 0.2  # of a window's pairs; below it, many only look pure by chance

    # tx_latency.py
    latency_windows: int = 64  # in the regression; the relation changes only with the kernel's code path
    quick_share: float = 0.6  # of a window's pairs: in the slower ones the sender was often interrupted
    min_latency_pairs: int = 4  # fewer give no slope
    max_gap_ratio: float = 2.0  # to the usual gap; a longer one is an interruption, not a slow core
    latency_sigmas: float = 3.0  # by which an effect must stand out, before it is corrected
    correlated_windows: float = 2.0  # a core keeps its speed for about this long

    # svm.py
    svm_tolerance_ns: float = 0.02  # of the margin; far below any stamp's noise
    svm_max_steps: int = 60  # a guard: a few cutting planes usually suffice
    free_stiffness: float = 1e-9  # leaves the slope to the data
    svm_noise_points: int = 3  # beyond the support, to see how dense the points are at the boundary

    # min_delay.py
    floor_windows: int = 16  # remembered; a noisy rise must last as long to be a new path
    min_gate_ns: float = 1000.0  # a smaller move of the floor is the hosts' speed, not a new path
    gate_per_spread: float = 6.0  # beyond this, a window is an outlier
    usual_spreads: float = 3.0  # within this, a window's floor adds nothing to its variance
    confirming_windows: int = 3  # a floor that is seen this often had no queue in it
    steady_share: float = 0.05  # of a rise: a new path may be this much noisier than the old, if it lasts
    quiet_windows: int = 3  # in a row with little change, after which a noisy floor is trusted again
    rise_windows: int = 3  # in a row and alike; a queue does not stand so still
    fall_windows: int = 2  # a window in which a clock jumped shows a low floor too, but only one does

    # offset_filter.py
    first_nu: float = 0.08  # the SVM's, while queued pairs cannot be told from the rest
    nu: float = 0.6  # the SVM's, once they are dropped: most of the rest are averaged
    known_slope_ppb: float = 500.0  # with a larger error than this, a window finds its own slope first
    stiffness_ns: float = 30.0  # of margin, that a window must gain to move the slope by a standard error
    min_stiffness: float = 1e-3  # ns per ppb squared: the two supports may not overlap in time
    min_noise_ns2: float = 25.0  # no window is trusted beyond 5 ns
    unsettled_ns: float = 400.0  # divided by the windows so far; unlearnt latency would pass for wander
    min_pairs: int = 2  # each way, for a window to have a margin
    first_pairs: int = 5  # each way, when the slope must be found too
    min_overlap_s: float = 0.1  # of the two directions, to give a slope
    jump_sigmas: float = 6.0  # a miss that no wander explains, so the filter restarts
    min_floor_ns: float = -500.0  # a more negative delay is beyond the stamps' errors
    max_slope_ppb: float = 5e7  # 5 %: no oscillator is so far off

    # long_window.py
    long_window_s: int = 40  # a calm crystal's offset bends by about 100 ns in this time
    min_long_windows: int = 4
    long_noise_ns: float = 50.0  # at its middle, and twice that at its end: single stamps are not averaged
    long_window_points: int = 2  # of each window and direction
    long_queued_share: float = 0.12  # of the fourth quickest probe's extra delay

    # kalman.py
    # One a filter: from a crystal in still air to one being heated.
    wanders_ppb2_per_s: tuple[float, ...] = (1.0, 10.0, 100.0, 1000.0, 15_000.0)
    priors: tuple[float, ...] = (0.4, 0.5, 0.08, 0.015, 0.005)  # of those filters; most crystals are calm
    prior_windows: int = 12  # that the priors are worth, against what a link then shows
    wander_windows: int = 300  # over which that is averaged
    min_prior: float = 0.003  # so that any filter can still take over
    switch_chance: float = 0.02  # each window, that the regime is drawn anew from the priors
    tail_freedom: float = 6.0  # of the Student t that scores a filter, so that one outlier decides nothing

    # edge.py
    stamp_slack_ns: int = 250  # what converting two stamps to oscillator time can be wrong by
    oldest_evidence_ns: int = 3 * SECOND  # a link with no later probe gives no edge
    kept_evidence_ns: int = 2 * SECOND  # then a newer probe replaces even a quicker one, before it expires

    # consistency.py
    # An asymmetry is twice the offset that it causes, so eight of the offset's.
    asymmetry_sigmas: float = 16.0
    min_asymmetry_ns: int = 2000  # cables and NICs differ by less
    usual_asymmetry_share: float = 0.2  # of the delay: routes between sites differ by direction
    inconsistent_windows: int = 4  # a clock that jumps or changes its rate upsets fewer
    max_inconsistent_windows: int = 6  # counted, so that a repaired link clears in four


ESTIMATOR = EstimatorTuning()
