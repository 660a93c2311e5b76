"""The limits and timers of questions between hosts."""

from dataclasses import dataclass

from huygens._units import MS, SECOND, US


@dataclass(frozen=True)
class QueriesTuning:
    # router.py
    first_samples_ns: int = 2500 * MS  # a new link that has shown nothing by now is reported as it is
    max_passed_on: int = 4096  # questions that await an answer; one that is dropped is asked again

    # tables.py
    edition_ns: int = 500 * MS  # for which a table is shared by all who ask, since it is costly to build
    edition_per_host_ns: int = 100 * US  # if that is longer; building one then takes a fiftieth of the time
    max_pages_per_s: int = 1000  # to all hosts together; about a tenth of a core
    small_mesh_hosts: int = 1000  # up to which a change of members is worth a new edition at once
    edition_kept_ns: int = 60 * SECOND  # longer than reading the largest table takes
    max_editions: int = 8  # two of each table, so that a slow reader can finish


QUERIES = QueriesTuning()
