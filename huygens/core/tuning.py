"""The timers of the schedule, the agent and the coordinator."""

from dataclasses import dataclass

from huygens._units import MS, SECOND, US


@dataclass(frozen=True)
class CoreTuning:
    # schedule.py
    spread_per_host_ns: int = 70 * US  # reports are staggered, so that no socket overflows
    task_gap_ns: int = 100 * MS  # for the messages of one task to arrive before the next
    max_spread_ns: int = 700 * MS  # leaves the rest of the second for the solve and the replies
    large_mesh_hosts: int = 1000  # above which paths are too costly for every report
    reports_per_paths: int = 4  # in such a mesh; well within the ten seconds that paths cover

    # agent.py
    reported_window_ns: int = 10 * SECOND  # of the paths in reports, as `Client.delays` documents
    kept_out_ns: int = 3 * SECOND  # after each refusal of this host's name; longer than two replies

    # status.py
    silence_shown_ns: int = 3 * SECOND  # before `status` names a silent neighbour; longer than a restart

    # coordinator.py
    replies_at_once: int = 128  # then the host's own probing gets a turn
    report_missed_ns: int = SECOND  # at a reply, which then looks for another route; a large mesh's are late
    replies_late_ns: int = 500 * MS  # reports come first, but hosts that go unanswered repeat themselves
    late_replies_per_report: int = 4  # after that; more than one, so the backlog shrinks
    step_late_ns: int = 1500 * MS  # since the last step, which shows an overload
    stalled_ns: int = 1800 * MS  # since the last step, after which what is known may be old
    after_stall_ns: int = 500 * MS  # to read the messages that have queued
    clash_shown_ns: int = 5 * SECOND  # in `status`, after the second host's last report
    gather_ns: int = 15 * MS  # after one alarm, for the other observers'
    gather_per_finding_ns: int = 20 * US  # so that a mass loss does not take all of this host's time


CORE = CoreTuning()
