"""How a coordinator shares out its time."""

from dataclasses import dataclass

from huygens._units import MS, SECOND, US


@dataclass(frozen=True)
class CoordinatorTuning:
    # server.py
    work_at_once: int = 512  # reports or replies; then the host's own probing gets a turn
    stalled_ns: int = 1800 * MS  # since it last ran, after which what is known may be old
    after_stall_ns: int = 500 * MS  # to read the messages that have queued
    clash_shown_ns: int = 5 * SECOND  # in `status`, after the second host's last report
    gather_ns: int = 15 * MS  # after one alarm, for the other observers'
    gather_per_finding_ns: int = 100 * US  # so that a mass loss does not take all of this host's time
    max_alarm_findings: int = 10_000  # beyond which alarms are left to the steps
    max_troubled_hosts: int = 8000  # with findings, beyond which a step judges them in the background

    # replies.py
    report_missed_ns: int = SECOND  # at a reply, which then looks for another route; a large mesh's are late

    # load.py
    full_share: float = 0.95  # of one core, from which it cannot catch up
    wanted_share: float = 0.8  # that an interval is chosen for; the rest is for churn and questions
    dropped_share: float = 0.02  # of the reports; fewer are made up for by the next ones
    swamped_share: float = 1.5  # of one core, that the hosts ask for: it does not then wait to see
    overloaded_steps: int = 2  # in a row; one may be a stall, or the alarms of a mass failure
    calm_steps: int = 3  # with time to spare, before the interval is shortened
    max_calm_steps: int = 200  # that it doubles to, while each shortening brings the overload back
    stated_steps: int = 3  # for which an interval that some host stated is waited for


COORDINATOR = CoordinatorTuning()
