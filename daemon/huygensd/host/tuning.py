"""How often the host is checked, and how much is logged."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HostTuning:
    # resolver.py
    resolve_retry_s: float = 2.0  # while a coordinator does not answer
    resolve_refresh_s: float = 30.0  # while it does, in case its name moves
    resolve_hung_s: float = 10.0  # the C library's resolver has given up by then
    max_hung_lookups: int = 8  # left waiting, each holding a thread

    # address_watch.py
    scan_pause_factor: int = 50  # times its cost: a host whose routes change all the time spends 2 % on them
    max_scan_pause_s: float = 0.1  # but a new address must be found before the neighbours miss the old one

    # nic_watch.py
    nic_check_s: float = 5.0  # a link that resets, or a ptp4l that starts, changes the NIC's setting
    nic_ask_again_s: float = 600.0  # of one that refused: asking makes some drivers restart their queues
    await_address_s: float = 0.05  # short, so that the first probes get hardware stamps

    # key_watch.py
    key_check_s: float = 2.0  # well within the grace that sessions give an old key

    # systemd.py
    systemd_status_s: float = 2.0  # unless the watchdog needs it more often

    # status_log.py
    status_check_s: float = 1.0  # once for each solution
    lasting_checks: int = 6  # of another reference; longer than a reference's restart
    events_per_check: int = 20  # a mass failure is summed up in one line
    problem_repeat_s: float = 300.0  # a lasting problem is logged again this seldom
    max_problems: int = 200  # logged in that time, whatever other hosts send

    # log_setup.py
    log_burst_lines: int = 100  # enough for a start or an outage
    log_lines_per_s: float = 0.2  # once the burst is spent
    log_exit_wait_s: float = 2.0  # a log that nobody reads must not hold up a stop

    # log_queue.py
    log_queue_bytes: int = 1 << 20  # waiting to be written; routine lines may take only a quarter


HOST = HostTuning()
