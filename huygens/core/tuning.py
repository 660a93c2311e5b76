"""The timers of the schedule and the agent."""

from dataclasses import dataclass

from huygens._units import MS, SECOND, US


@dataclass(frozen=True)
class CoreTuning:
    # schedule.py
    spread_per_host_ns: int = 70 * US  # reports are staggered, so that no socket overflows
    task_gap_ns: int = 100 * MS  # for the messages of one task to arrive before the next
    max_spread_ns: int = 700 * MS  # leaves the rest of the second for the solve and the replies
    large_mesh_hosts: int = (
        1000  # above which paths are too costly for every report, and a solve for the loop
    )
    reports_per_paths: int = 8  # in such a mesh; within the ten seconds that paths cover

    # agent.py
    reported_window_ns: int = 10 * SECOND  # of the paths in reports, as `Client.delays` documents
    kept_out_ns: int = 3 * SECOND  # after each refusal of this host's name; longer than two replies

    # status.py
    silence_shown_ns: int = 3 * SECOND  # before `status` names a silent neighbour; longer than a restart


CORE = CoreTuning()
