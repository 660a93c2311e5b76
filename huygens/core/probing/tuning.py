"""How probes are sent and counted."""

from dataclasses import dataclass

from huygens._units import MINUTE, MS, SECOND


@dataclass(frozen=True)
class ProbingTuning:
    # sender.py
    rounds_ahead: int = 150  # 3 s, for which probing outlasts a busy interpreter
    min_rounds_ahead: int = 112  # so that every other exchange adds more
    silent_stride: int = 16  # rounds a train, to a silent peer: packets that wait for ARP fill the socket
    kernel_stamp_probes: int = 200  # delivered, before deciding whether the kernel stamps what is sent

    # timestamp_mode.py
    nic_stamp_probes: int = 150  # a second's worth, before deciding whether the NIC stamps them
    too_few_stamped: float = 0.2  # of the probes: below this, pairs are too rare to fit
    enough_stamped: float = 0.4  # of the probes, to use those stamps again; higher, against flapping
    ptp_blocked_exchanges: int = 2  # in a row without a PTP frame, while other probes arrive
    ptp_excused_ns: int = 4 * SECOND  # until the peer has stopped, and its last ones have been counted
    nic_retry_ns: int = 10 * MINUTE  # long, because each try costs the link a few seconds of measurements

    # records.py
    thread_stopped_ns: int = 2 * SECOND  # a hundred rounds are missing, so the thread has stopped
    overflow_excused_ns: int = 2 * SECOND  # until every probe missed around an overflow has been counted
    stamp_wait_exchanges: int = 4  # before a transmit stamp counts as missing; some come 1 s late
    nic_uncertainty_kept_ns: int = 4 * SECOND  # longer than a probe serves as evidence for the bound

    # path_stats.py
    silent_ns: int = 1200 * MS  # two exchanges are missed; also how long what one says is taken as current
    counted_silence_ns: int = 5 * SECOND  # a counter cannot fall, so it waits for a frozen sender to return


PROBING = ProbingTuning()
