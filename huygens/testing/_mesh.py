"""The methods with which a test controls a fake mesh."""

from collections.abc import Iterable
from typing import Any

from huygens._incidents import Direction, Event, Kind, Phase, Resolution
from huygens._types import State
from huygens._units import SECOND
from huygens.client._async import AsyncClient
from huygens.client._blocking import Client
from huygens.testing._clients import FakeAsyncClient, FakeClient
from huygens.testing._model import NETWORK, Model

_HOSTLESS_KINDS = Kind.PARTITION, Kind.NETWORK_DOWN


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
        if not 0 <= loss <= 1:
            raise ValueError(f"loss must be from 0 to 1, not {loss}")
        self._model.paths[self._model.member(src), self._model.member(dst)] = delay_ns, loss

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
    ) -> str:
        """Returns its id. As in a real mesh, `host_down` and `host_left` supersede lesser incidents."""
        kind = Kind(kind)
        if (host is None) != (kind in _HOSTLESS_KINDS) or (peer is None) == kind.startswith("path_"):
            raise ValueError(
                "a partition or a network takes no host, a path takes a host and a peer, and the rest a host"
            )
        has_direction = peer is not None or kind in (Kind.HOST_DEGRADED, Kind.HOST_CONGESTED)
        on_network = has_direction or kind == Kind.NETWORK_DOWN
        event = Event(
            "",
            "",
            Phase.OPENED,
            kind,
            host=host and self._model.member(host),
            peer=peer and self._model.member(peer),
            network=network or (NETWORK if on_network else None),
            direction=Direction(direction or Direction.BOTH) if has_direction else None,
            causes=tuple(causes) or (("delay",) if kind == Kind.HOST_CONGESTED else ()),
            evidence=dict(evidence or {}),
        )
        return self._model.open(event)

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
