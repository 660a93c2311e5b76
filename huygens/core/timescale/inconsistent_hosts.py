"""Names the hosts whose links most of their neighbours find inconsistent."""

from collections import Counter

from huygens._units import some
from huygens.core.cluster.hosts import Hosts
from huygens.core.cluster.membership import MemberState
from huygens.core.timescale.tuning import TIMESCALE


def inconsistent_hosts(heard: Hosts, entries: dict[str, MemberState]) -> list[str]:
    """The line for every host's `status`, if there is anyone to name."""
    counts = Counter(name for report in heard.unusual.values() for name in set(report.inconsistent))
    named = [
        name
        for name, count in counts.items()
        if name in entries
        and count >= max(TIMESCALE.min_inconsistent_links, len(entries[name].neighbours) / 2)
    ]
    if not named:
        return []
    return [
        f"most links to {some(named)} are inconsistent: the timestamps there are wrong, or the network is "
        "slower in one direction. See `huygens peers` there"
    ]
