"""The timers and limits of the event loop, and of the work on the system clock."""

from dataclasses import dataclass

from huygens._units import MINUTE, SECOND


@dataclass(frozen=True)
class DaemonTuning:
    # driver.py
    datagrams_per_turn: int = 512  # then timers and the API get theirs
    longest_sleep_s: float = 0.5  # in case the oscillator jumps
    gather_s: float = (
        0.008  # between reads of a large mesh's reports; one by one, each costs half as much again
    )
    thread_turn_s: float = 0.001  # that the solver may keep the event loop waiting
    gc_objects_per_host: int = 10  # more than a solve makes

    # service.py
    close_connections_s: float = 2.0  # other programs' TCP connections, long before the backlog fills
    listen_retry_s: int = 5  # for a port or socket that could not be had

    # status.py
    overflow_shown_ns: int = 10 * SECOND  # long enough for the log to notice

    # clock/clockbound.py
    clockbound_s: float = 0.2  # between updates: the bound gains about 0.1 ms in this time
    clockbound_unsteady_s: float = 0.02

    # clock/steer.py
    long_slew_ns: int = MINUTE  # one that will take longer is listed as a problem

    # clock/reference_error.py
    ntp_poll_s: float = 1.0  # once for each report
    ntp_answer_kept_ns: int = 30 * SECOND  # it outlasts its daemon's restart, and widens meanwhile


DAEMON = DaemonTuning()
