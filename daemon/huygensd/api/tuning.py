"""The limits and timers of what the daemon serves."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ApiTuning:
    # http.py
    max_connections: int = 256  # on each listener; all three then fit in the usual 1,024 descriptors
    max_streams: int = 128  # half of those, so that streams cannot shut out other requests
    max_request_bytes: int = 8192  # requests have no body
    read_timeout_s: float = 5.0  # a client sends its request at once
    write_timeout_s: float = 10.0  # for the largest table, to a slow reader
    backlog: int = 1024  # connections; every trainer on a host may connect at once

    # fairness.py
    max_unread_bytes: int = 4096  # as the kernel counts them: about five heartbeats

    # metrics.py
    metrics_reuse_s: float = 0.1  # however many scrape at once, the work is done this seldom
    small_mesh_hosts: int = 32  # up to which each exports every incident

    # fault_metrics.py
    max_incident_series: int = 2000  # so that a mass failure cannot flood Prometheus
    max_link_series: int = 64  # directions of links; all of a small fabric, and the worst of a large one
    links_reuse_s: float = 25.0  # every other scrape; listing a large fabric takes tens of milliseconds

    # query_client.py
    repeat_s: float = 0.2  # a question or its answer was lost
    poll_s: float = 0.1  # while a new link gathers its first samples
    page_timeout_s: float = 4.0  # long enough for a standby to be asked instead
    hosts_timeout_s: float = 0.5  # `status` must answer during an outage too
    command_timeout_s: float = 3.5  # long enough for a daemon that was just killed to be missed
    trace_question_s: float = 2.5  # for each end to answer, after a handshake if it needs one
    trace_gap_s: float = 0.5  # between questions; hops are asked twice a second
    trace_probes: int = 3  # on each flow, for its figures to be worth showing
    keep_hosts_s: float = 2.0  # so that `status` has a recent list during an outage
    fetches_per_s: int = 50  # of the members, by the whole mesh together, after a change
    fetches_at_once: int = 100  # hosts that need not wait their turn

    # watch.py
    stale_check_s: float = 0.25  # so that a stale stream ends within 3 s
    heartbeat_s: float = 0.45  # two a second, as clients expect
    current_timeout_s: float = 2.0  # for a daemon that is new, or was not watched, to hear the leader
    partitioned_timeout_s: float = 0.5  # for the members, which may be out of reach


API = ApiTuning()
