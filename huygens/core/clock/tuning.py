"""How a host follows its targets. A rate or a drift is in seconds per second."""

from dataclasses import dataclass

from huygens._units import MS, SECOND, US


@dataclass(frozen=True)
class ClockTuning:
    # mesh_clock.py
    lead_ns: int = 20 * MS  # a segment is published this long before it starts, so no reader sees time change
    synced_for_ns: int = 5 * SECOND  # after a solution; long enough for a standby to take over
    max_held_back_ns: int = 5 * SECOND  # a clock that jumped further ahead is stepped back, not slowed
    min_slew_ns: int = 50 * MS  # a small correction is gone well before the next target
    max_slew_ns: int = 2 * SECOND  # a large one goes faster, to keep the bound tight
    usual_slew_rate: float = 500e-6  # as the kernel's own limit
    fastest_slew_rate: float = 0.5  # time must still increase
    small_correction_ns: int = MS  # always slewed; programs would not expect a step so small
    oldest_target_ns: int = 3 * SECOND  # since its report; an older one may predate a jump
    missed_target_ns: int = 1150 * MS  # the next solution should have come
    next_target_ns: int = 1500 * MS  # by which it surely has, if the leader runs
    rough_targets: int = 3  # a daemon's first rest on a window or two, and may have a poor rate
    rough_drift: float = 400e-6  # beyond `max_drift`, that marks such a target
    restless_ppb2_per_s: float = 30.0  # of wander, from which following between solutions repays its cost
    adjustment_gap_ns: int = 250 * MS  # from any solution, so that the page still covers an hour
    # What was known of UTC outlasts a reference's restart, and widens meanwhile.
    utc_kept_ns: int = 10 * SECOND

    # following.py
    usual_gaps: int = 32  # solutions, in the median that is a link's asymmetry
    min_usual_gaps: int = 3
    usual_deviations: float = 6.0  # about three standard errors
    outlier_deviations: float = 6.0  # a neighbour that is further from the others is not followed

    # servo.py
    servo_period_ns: int = SECOND // 2  # two corrections for each target
    servo_time_constant_ns: int = 2 * SECOND  # four periods, so a late sample does not overshoot
    kernel_rate_resolution: float = 1e-10  # several of the kernel's units; more is another program's doing
    max_kernel_bias: float = 5e-6  # kernels run this close to the rate that they were given
    bias_gain: float = 0.05  # in each sample; averages reading noise over ten seconds
    sample_noise_ns: int = 2 * US  # of two readings, on a busy host
    slewed_samples: int = 4  # in a row, to show another program's slew: a step upsets only one

    # system_clock.py
    straight_ns: int = 60  # readings this near to a straight line add no knot
    reading_noise_ns: int = 200  # a smaller change between two readings is no step or slew
    min_step_ns: int = 10 * US  # a smaller one cannot be told from the start of a slew
    rate_batches: int = 16  # 8 s, in the median that leaves out steps and short slews

    # history_recorder.py
    history_burst_bytes: int = 200_000  # beyond the budget, for a spell of steps
    history_bytes_per_ns: float = 220 / SECOND  # 19 MB a day, however often the clock is stepped
    stretch_ns: int = 900 * MS  # so that a record ends at every second exchange

    # system_bound.py
    unseen_slew: float = 500e-6  # that may begin between two samples: the limit of adjtime and ntpd
    coarse_lag_ns: int = 20 * MS  # of a reader's CLOCK_MONOTONIC_COARSE: two ticks at 100 Hz


CLOCK = ClockTuning()
