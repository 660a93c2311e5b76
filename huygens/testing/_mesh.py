"""The methods with which a test controls a fake mesh."""

import re
from collections.abc import Iterable
from typing import Any

from huygens._incidents import FABRIC_KINDS, GROUP_PATTERN, Direction, Event, Kind, Phase, Resolution
from huygens._types import State
from huygens._units import SECOND
from huygens.client._async import AsyncClient
from huygens.client._blocking import Client
from huygens.testing._clients import FakeAsyncClient, FakeClient
from huygens.testing._model import NETWORK, Model

_HOSTLESS_KINDS = Kind.PARTITION, Kind.NETWORK_DOWN, Kind.GROUP_DOWN, *FABRIC_KINDS
_CAUSES = {
    Kind.HOST_CONGESTED: ("delay",),
    Kind.FABRIC_DOWN: ("unreachable",),
    Kind.FABRIC_DEGRADED: ("loss",),
    Kind.FABRIC_CONGESTED: ("delay",),
}


def _check_loss(loss: float) -> None:
    if not 0 <= loss <= 1:
        raise ValueError(f"loss must be from 0 to 1, not {loss}")


def _listed(names: Iterable[str], argument: str) -> list[str]:
    if isinstance(names, str):
        raise ValueError(f"{argument} takes a list, not the string {names!r}")
    return list(names)


def _ends(hop: Iterable[str]) -> list[str]:
    if len(ends := _listed(hop, "hop")) != 2:
        raise ValueError(f"hop takes the two ends of a link, not {ends}")
    return ends


def _check_subject(event: Event) -> None:
    kind, places = event.kind, [each for each in (event.hop, event.switch, event.group) if each is not None]
    if (event.host is None) != (kind in _HOSTLESS_KINDS) or (event.peer is None) == kind.startswith("path_"):
        raise ValueError(
            "a partition, a network, a group or the fabric takes no host, a path takes a host and a peer, "
            "and the rest a host"
        )
    if kind == Kind.GROUP_DOWN and (places != [event.group] or not event.hosts):
        raise ValueError("group_down takes a group and its hosts, and no hop or switch")
    if kind in FABRIC_KINDS and len(places) > 1:
        raise ValueError(f"{kind} takes only one of hop, switch and group")
    if kind not in (Kind.GROUP_DOWN, *FABRIC_KINDS) and (places or event.hosts):
        raise ValueError(f"{kind} takes no hop, switch, group or hosts")
    if event.group is not None and not re.search(GROUP_PATTERN, event.group):
        raise ValueError(f"group takes a label and its value, such as 'rack=r12', not {event.group!r}")


class FakeMesh:
    """Its hosts start healthy and synced, 10 us apart. Time stands still between calls to `advance`."""

    def __init__(self, hosts: Iterable[str] = ("host-1", "host-2", "host-3")) -> None:
        if isinstance(hosts, str) or not (names := list(hosts)):
            raise ValueError("hosts must be a list of one or more names")
        self._model, self._first = Model(names), names[0]

    def client(self, host: str | None = None) -> Client:
        """A client on that host; by default on the first."""
        return FakeClient(self._model, self._model.member(host or self._first))

    def async_client(self, host: str | None = None) -> AsyncClient:
        return FakeAsyncClient(self._model, self._model.member(host or self._first))

    def advance(self, seconds: float) -> None:
        """Moves mesh time on. Drains whose `ttl` has passed end."""
        if not seconds >= 0:
            raise ValueError(f"mesh time only goes forward, not by {seconds} s")
        self._model.advance(round(seconds * SECOND))

    def set_state(self, host: str, state: State | str) -> None:
        self._model.states[self._model.member(host)] = State(state)

    def set_delay(self, src: str, dst: str, delay_ns: int, loss: float = 0.0) -> None:
        """Sets the delay and the loss of one direction."""
        _check_loss(loss)
        self._model.paths[self._model.member(src), self._model.member(dst)] = delay_ns, loss

    def add_route(self, src: str, dst: str, hops: Iterable[str]) -> None:
        """Adds an equal-cost route in one direction, through the switches with these addresses."""
        model = self._model
        with model.lock:
            model.fabric.add_route(model.member(src), model.member(dst), _listed(hops, "hops"))

    def set_link(self, hop: Iterable[str], *, loss: float = 0.0, queue_ns: int = 0) -> None:
        """Sets the loss and the queue of one direction of a link between switches. It opens no incident."""
        _check_loss(loss)
        tail, head = _ends(hop)
        with self._model.lock:
            self._model.fabric.set_link((tail, head), loss, queue_ns)

    def open_incident(
        self,
        kind: Kind | str,
        host: str | None = None,
        *,
        peer: str | None = None,
        network: str | None = None,
        direction: Direction | str | None = None,
        causes: Iterable[str] = (),
        evidence: dict[str, Any] | None = None,
        parent: str | None = None,
        hop: Iterable[str] | None = None,
        switch: str | None = None,
        group: str | None = None,
        hosts: Iterable[str] = (),
    ) -> str:
        """Returns its id. As in a real mesh, `host_down` and `host_left` supersede lesser incidents."""
        kind = Kind(kind)
        has_direction = peer is not None or kind in (Kind.HOST_DEGRADED, Kind.HOST_CONGESTED)
        on_network = has_direction or kind in (Kind.NETWORK_DOWN, *FABRIC_KINDS)
        if kind in FABRIC_KINDS:
            direction = direction or (None if hop is None else Direction.TX)
        else:
            direction = (direction or Direction.BOTH) if has_direction else None
        event = Event(
            "",
            "",
            Phase.OPENED,
            kind,
            host=host and self._model.member(host),
            peer=peer and self._model.member(peer),
            network=network or (NETWORK if on_network else None),
            direction=Direction(direction) if direction else None,
            causes=tuple(causes) or _CAUSES.get(kind, ()),
            evidence=dict(evidence or {}),
            parent=parent,
            hop=None if hop is None else _ends(hop),
            switch=switch,
            group=group,
            hosts=sorted(map(self._model.member, _listed(hosts, "hosts"))) or None,
        )
        _check_subject(event)
        return self._model.open(event)

    def set_parent(self, incident: str, parent: str | None) -> None:
        """Gives an open incident another parent, or none, in an `updated` event."""
        self._model.set_parent(incident, parent)

    def resolve_incident(self, incident: str, resolution: Resolution | str = Resolution.RECOVERED) -> None:
        self._model.resolve(incident, Resolution(resolution))

    def set_stale(self, is_stale: bool = True) -> None:
        """As when no coordinator answers: `watch` raises StreamStale, and `snapshot` Unavailable."""
        self._model.is_stale = is_stale

    def expire_cursors(self) -> None:
        """As after a gap: every cursor given out so far raises CursorExpired."""
        with self._model.lock:
            self._model.log.note_gap()
            self._model.log.note_current(self._model.now_ns)
