"""Fetches the open incidents, and puts each symptom with its cause."""

from collections.abc import Iterable
from typing import NamedTuple

from huygens import Client, Event, StreamStale


class Cause(NamedTuple):
    incident: Event
    symptoms: list[Event]


def open_incidents(client: Client, network: str | None) -> list[Event] | None:
    """None if they are unknown: the measurements are still worth showing."""
    try:
        latest = {each.incident: each for each in client.watch(timeout=0)}
    except StreamStale:
        return None
    return [
        each
        for each in latest.values()
        if not each.resolution and (network is None or each.network in (None, network))
    ]


def by_cause(incidents: Iterable[Event]) -> list[Cause]:
    """A symptom whose parent is not among them stands alone, after those that have no parent."""
    known = {each.incident: each for each in incidents}
    causes = {key: Cause(each, []) for key, each in known.items() if not each.parent}
    for key, incident in known.items():
        root, seen = incident, {key}
        while root.parent in known and root.parent not in seen:
            seen.add(root.parent)
            root = known[root.parent]
        if root is incident or root.parent in seen:
            causes.setdefault(key, Cause(incident, []))
        else:
            causes.setdefault(root.incident, Cause(root, [])).symptoms.append(incident)
    return list(causes.values())
