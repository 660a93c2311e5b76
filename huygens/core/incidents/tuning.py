"""When incidents open and resolve. Waits end just before a step, and grow with the interval."""

from dataclasses import dataclass

from huygens._units import MINUTE, MS, SECOND


@dataclass(frozen=True)
class IncidentsTuning:
    # liveness.py
    min_observers: int = 2  # fewer cannot tell a host from a path
    agent_lost_ns: int = 1500 * MS  # of silence; longer than a daemon's stall under load
    leader_silent_ns: int = 700 * MS  # shorter, since a needless takeover does no harm
    in_flight_ns: int = 100 * MS  # a host's last message may come this long after its last probe
    noticed_ns: int = 400 * MS  # by then every observer has noticed a loss
    tcp_check_current_ns: int = 2000 * MS  # a TCP check that works has worked within this

    # localization.py
    cut_ns: int = 500 * MS  # of silence, for a path to be down; longer than a burst of loss
    common_share: float = 0.7  # of a host's paths in one direction, for the host to be at fault
    queued_paths_share: float = 1 / 3  # of them, that show a full queue, for it to explain the loss on all
    max_elsewhere_share: float = 0.5  # of the other paths; with more, it does not stand out
    widespread_share: float = 0.25  # of all paths, unexplained: the fault is then the network's
    min_widespread_paths: int = 4  # so that one bad pair in a small mesh is still named
    sampled_hosts: int = 2000  # of a network, to count its paths to within a few per cent
    whole_network_share: float = 0.9  # of its paths, down, where hosts have no other: some may still be new
    secondary_wait_ns: int = 3 * SECOND  # more, for the hosts at either end to try other neighbours
    mtu_wait_ns: int = 4 * SECOND  # more, since links send their full-size probes at different times
    max_fabric_symptoms: int = 256  # paths; a fabric with a single route can have thousands
    notice_ns: int = 3 * SECOND  # about how long an observer takes to be sure of loss or delay
    host_wait_ns: int = 1800 * MS  # also of `path_down`: a fault shows on its paths a second or two apart
    path_wait_ns: int = 3800 * MS  # longer, so that a host is named before its paths are

    # fabric_incidents.py
    fabric_wait_ns: int = 1800 * MS  # but a dead link or switch is reported at once
    dead_notice_ns: int = 1500 * MS  # about how long it takes to see that flows are dead
    fabric_notice_ns: int = 8 * SECOND  # likewise, at least, for a queue or loss
    fabric_known_steps: int = 60  # after which a new coordinator would have found an earlier leader's fault

    # lost_groups.py
    group_wait_ns: int = 1500 * MS  # for a group whose kernels cannot be checked; longer than a failover

    # evaluator.py
    unobserved_ns: int = 3 * SECOND  # with no report and no observer; longer than a restart
    shutdown_ns: int = 2 * MINUTE  # from a goodbye to power off; systemd gives each service 90 s to stop
    first_sync_ns: int = 6 * SECOND  # of a new leader: in a new mesh, a far host takes some rounds to sync
    unsynced_ns: int = 2800 * MS  # a host that is measured again after a jump is back sooner
    reboot_report_ns: int = MINUTE  # a standby that takes over within this still reports a reboot

    # lifecycle.py
    max_open: int = 50_000  # bounds every host's memory; a larger loss is a `partition`
    hold_ns: int = 10 * SECOND  # of steady health before an incident resolves, against flapping
    longest_hold_ns: int = MINUTE  # that relapses can raise it to
    recent_ns: int = 5 * SECOND  # for which a lost host still counts toward a partition
    changed_ns: int = 1800 * MS  # a new direction or cause must last, against a stream of updates

    # commands.py
    max_drain_sources: int = 16  # of one host, so that a faulty script cannot fill the log

    # log.py
    kept_resolved: int = 1024  # for hosts that lag; one that has missed more is told of a gap
    kept_terms: int = 8  # a copy from an earlier one is sent the whole log
    page_bytes: int = 3000  # a few datagrams, so that one lost part costs little
    far_behind: int = 500  # incidents, as after a mass failure, when a busy leader answers only now and then
    long_page_bytes: int = 36_000  # for a host that is so far behind, and asks

    # replica.py
    current_ns: int = 2400 * MS  # two updates in a row have been missed

    # observations.py
    small_mesh_hosts: int = 64  # up to which all are sent a change at once, watched or not

    # service.py
    unwatched_per_step: int = 20_000  # incidents sent to hosts that nobody watches; the rest lag
    usual_per_second: int = 3  # that a host is sent beyond that, so that a large mesh keeps up with its churn


INCIDENTS = IncidentsTuning()
