"""The timers of membership and of the election. Those that count reports grow with the interval."""

from dataclasses import dataclass

from huygens._units import MS, SECOND, US


@dataclass(frozen=True)
class ClusterTuning:
    # membership.py
    max_hosts: int = 120_000  # bounds a coordinator's memory
    fresh_ns: int = 2500 * MS  # two reports, or two replies, in a row have been missed
    live_ns: int = 10 * SECOND  # of silence, after which a host's neighbours are given others too
    name_reserved_ns: int = 20 * SECOND  # a contested name is kept for its holder, while that one restarts

    nat_trial_ns: int = 5 * SECOND  # for two hosts to learn of each other and shake hands, if NAT lets them

    # assignment.py
    min_running_neighbours: int = 3  # running neighbours of a silent host: one more than a verdict needs
    max_extra_neighbours: int = 4  # of one host, for each of the reasons there; bounds its links
    assign_per_host_ns: int = 400 * US  # between assignments, so that a large mesh's churn costs little
    common_subnet_share: float = 0.75  # of the hosts; the usual neighbours then nearly always cover it
    nat_links: int = 2  # from each site behind NAT to the coordinator, so that one may fail
    max_nat_links: int = 32  # of a coordinator; they would otherwise take its core

    # census.py
    missed_report_ns: int = 1500 * MS  # one report is missing, so the neighbours' findings count

    # neighbours.py
    site_ns: int = 500 * US  # hosts that are nearer than this, by delay or by bound, are in one site
    max_sites_tried: int = 6  # by the hosts of a small site; bounds their links

    # election.py
    listen_ns: int = 2500 * MS  # before leading: two reports from each running host
    listen_for_missing_ns: int = 500 * MS  # more, before hosts that have not reported count as a partition
    catch_up_ns: int = 2 * SECOND  # the longest wait for a newer copy of the log, whose host may have failed
    handover_ns: int = 400 * MS  # coordinators step at one instant, so the last leader's writes are in flight
    standing_by_ns: int = 5 * SECOND  # only a standby that heard the leader this lately takes over unelected

    # quorum.py
    voting_ns: int = 20 * SECOND  # a host votes if it followed a solution this close to the newest
    absent_ns: int = 30 * SECOND  # then it leaves the count; longer, so that one that has left cannot vote

    # coordinator_client.py
    direct_ns: int = 1500 * MS  # one reply is missing, so the next report also goes through a relay
    unanswered_ns: int = 3 * SECOND  # before `status` names a coordinator that does not answer

    # relay.py
    max_relayed: int = 64  # hosts; twice as many as can be neighbours

    # reference_role.py
    no_reports_ns: int = 3 * SECOND  # a coordinator gets three from each running host in this time
    role_unknown_ns: int = 10 * SECOND  # before `status` says that this host's role is unknown
    reading_age_ns: int = 1200 * MS  # the system clock was read at most this long before a report


CLUSTER = ClusterTuning()
