"""How often the files are written, and how the history's space is managed."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StorageTuning:
    # state.py
    save_every_s: float = 5.0  # the state only spares a restart a few seconds
    state_bytes_per_s: int = 200_000  # on average; a large mesh's members change all the time
    max_incident_pause_s: int = 30  # bounds what a crash can lose of a large log
    incident_bytes_per_s: int = 100_000  # on average; a small file is so written at once

    # step_state.py
    kept_timescales: int = 64  # far more than a host joins in one boot

    # history.py
    write_every_s: float = 2.0  # what a crash can lose, against the cost of a sync
    stuck_s: float = 10.0  # a write that takes longer is listed as a problem
    last_write_s: float = 1.0  # a disk that hangs must not hold up a stop
    retention_every_s: float = 600.0  # the disk's use changes slowly
    max_waiting_records: int = 1000  # behind a disk that hangs: about a quarter of an hour

    # retention.py
    warning_days: int = 30  # before the disk's share forces a deletion
    min_notice_days: int = 7  # also if the history is over its share at once, as on a smaller disk
    hour_bytes: int = 200_000  # compressed: a date that a step led to is a day only with so much
    spare_bytes: int = 1 << 20  # that compression leaves free for the file being written
    today_as_days: int = 3  # today's plain file and its compressed copy, in compressed days


STORAGE = StorageTuning()
