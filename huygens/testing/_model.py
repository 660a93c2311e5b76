"""A fake mesh's state, and its answers to the clients."""

import itertools
import secrets
import threading
import time
from dataclasses import replace

from huygens._errors import NotSynced, StreamStale, Unavailable, UnknownHost
from huygens._event_log import EventLog
from huygens._fabric import FabricLink, FabricRoute
from huygens._incidents import (
    DEFAULT_SOURCE,
    OFF_KINDS,
    SILENT_KINDS,
    SUPERSEDED_BY_HOST_DOWN,
    Event,
    Host,
    IncidentHistory,
    Kind,
    Phase,
    Resolution,
    Snapshot,
    health_from,
    most_severe,
)
from huygens._status import Status
from huygens._types import Delay, State, Time
from huygens._units import MS, SECOND, US
from huygens.testing._fabric import Fabric

NETWORK = "default"
_DEFAULT_PATH = 10 * US, 0.0
_ERROR_NS = 20
_BOUNDS_NS = {State.SYNCED: 10 * US, State.HOLDOVER: 100 * US, State.UNSYNCED: 10 * MS}
_PROBES_PER_SECOND = 150
_STALE = "the fake mesh was made stale"


class Model:
    def __init__(self, names: list[str]) -> None:
        self.lock = threading.RLock()
        self.states = dict.fromkeys(names, State.SYNCED)
        self.paths: dict[tuple[str, str], tuple[int, float]] = {}
        self.fabric = Fabric(NETWORK)
        self.log, self.is_stale, self.now_ns = EventLog(secrets.token_hex(5)), False, time.time_ns()
        self._timescale, self._numbers = secrets.token_hex(8), itertools.count(1)
        self._boots = dict.fromkeys(names, 1)
        self._drains_end_ns: dict[str, int] = {}
        self.log.note_current(self.now_ns)

    def member(self, name: str) -> str:
        if name not in self.states:
            raise UnknownHost(f"the mesh has no host named {name}")
        return name

    def _check_not_stale(self) -> None:
        if self.is_stale:
            raise Unavailable(_STALE)

    def advance(self, span_ns: int) -> None:
        with self.lock:
            until_ns = self.now_ns + span_ns
            for incident, end_ns in sorted(self._drains_end_ns.items(), key=lambda item: item[1]):
                if end_ns <= until_ns:
                    self.now_ns = end_ns
                    self.resolve(incident, Resolution.RECOVERED)
            self.now_ns = until_ns

    def time(self, host: str, ns: int) -> Time:
        if (state := self.states.get(host, State.STARTING)) == State.STARTING:
            raise NotSynced("this host has no mesh time yet")
        bound_ns = _BOUNDS_NS[state]
        return Time(ns, _ERROR_NS, bound_ns, ns - bound_ns, ns + bound_ns, None, state, self._timescale)

    def status(self, host: str) -> Status:
        names, state = sorted(self.states), self.states.get(host, State.STARTING)
        has_time = state != State.STARTING
        with self.lock:
            incidents = self.log.open_incidents_of(host)
        return Status(
            name=host,
            state=state,
            timescale=self._timescale if has_time else None,
            offset_ns=0 if has_time else None,
            frequency_ppm=0.0 if has_time else None,
            error_ns=_ERROR_NS if has_time else None,
            bound_ns=_BOUNDS_NS.get(state),
            coordinator=None if self.is_stale else names[0],
            hosts=names,
            peers=[name for name in names if name != host],
            timestamping="software",
            mode="observe",
            utc_bound_ns=None,
            clock_steps=0,
            rejected={},
            problems=[],
            notes=[],
            reference=names[0] if state == State.SYNCED else None,
            incidents=incidents,
            incidents_current=not self.is_stale,
        )

    def delay(self, src: str, dst: str, network: str | None, window: float) -> Delay:
        states = [self.states[self.member(name)] for name in (src, dst)]
        if network not in (None, NETWORK):
            raise UnknownHost(f"{src} and {dst} share no network named {network}")
        self._check_not_stale()
        delay_ns, loss = self.paths.get((src, dst), _DEFAULT_PATH)
        sent = round(window * _PROBES_PER_SECOND)
        samples, window_ns = round(sent * (1 - loss)), round(window * SECOND)
        path = Delay(src, dst, NETWORK, loss=loss, sent=sent, samples=samples, window_ns=window_ns)
        if not samples or not set(states) <= {State.SYNCED, State.HOLDOVER}:
            return path
        path = replace(
            path, error_ns=round(_ERROR_NS * 2**0.5), bound_ns=sum(_BOUNDS_NS[each] for each in states)
        )
        return replace(path, min_ns=delay_ns, p50_ns=delay_ns, p99_ns=delay_ns, max_ns=delay_ns)

    def delays(self) -> list[Delay]:
        return [self.delay(src, dst, None, 10) for src, dst in itertools.permutations(sorted(self.states), 2)]

    def links(self) -> list[FabricLink]:
        with self.lock:
            self._check_not_stale()
            return self.fabric.links(self.log.open.values())

    def trace(self, src: str, dst: str, network: str | None) -> list[FabricRoute]:
        with self.lock:
            return self.fabric.routes(self.delay(src, dst, network, 10))

    def _boot_id(self, host: str) -> str:
        return f"{host}-boot-{self._boots[host]}"

    def _incidents_of(self, host: str | None) -> list[Event]:
        return [each for each in self.log.open.values() if host and host in (each.host, each.peer)]

    def _open_incident(self, incident: str) -> Event:
        if incident not in self.log.open:
            raise ValueError(f"no incident {incident!r} is open")
        return self.log.open[incident]

    def set_parent(self, incident: str, parent: str | None) -> None:
        with self.lock:
            event = self._open_incident(incident)
            if parent is not None and self._open_incident(parent) is event:
                raise ValueError("an incident cannot be its own parent")
            if parent != event.parent:
                self.log.add(replace(event, phase=Phase.UPDATED, parent=parent, time_ns=self.now_ns))

    def open(self, event: Event) -> str:
        with self.lock:
            if event.parent is not None:
                self._open_incident(event.parent)
            host, incident = event.host, f"{next(self._numbers):016x}"
            if host and event.kind == Kind.HOST_RESTARTED:
                self._boots[host] += 1
            source = event.source or (DEFAULT_SOURCE if event.kind == Kind.HOST_DRAINING else None)
            boot_id = self._boot_id(host) if host else None
            self.log.add(
                replace(event, incident=incident, boot_id=boot_id, since_ns=self.now_ns, source=source)
            )
            for lesser in self._incidents_of(host) if event.kind in OFF_KINDS else ():
                if lesser.kind in SUPERSEDED_BY_HOST_DOWN and lesser.incident != incident:
                    self.resolve(lesser.incident, Resolution.SUPERSEDED)
            return incident

    def resolve(self, incident: str, resolution: Resolution) -> None:
        with self.lock:
            event = self._open_incident(incident)
            self._drains_end_ns.pop(incident, None)
            self.log.add(replace(event, phase=Phase.RESOLVED, resolution=resolution, time_ns=self.now_ns))

    def snapshot(self) -> Snapshot:
        with self.lock:
            self._check_not_stale()
            incidents, hosts = self.log.open_incidents(), []
            worst, silent = (
                most_severe(incidents),
                {each.host for each in incidents if each.kind in SILENT_KINDS},
            )
            for name, state in sorted(self.states.items()):
                health = health_from(worst.get(name), is_heard=True)
                seen_ns = worst[name].since_ns if name in silent else self.now_ns
                address = f"fd00::{list(self._boots).index(name) + 1:x}"
                known_state = None if name in silent else state
                hosts.append(Host(name, self._boot_id(name), [address], known_state, health, seen_ns))
            return Snapshot(hosts, incidents, self.log.cursor)

    def history(self, seconds: float) -> IncidentHistory:
        with self.lock:
            return self.log.history(self.now_ns, seconds)

    def events(self, after: str | None) -> tuple[list[Event], str]:
        with self.lock:
            events = self.log.open_incidents() if after is None else self.log.after(after)
            if self.is_stale:
                raise StreamStale(_STALE)
            return events, self.log.cursor

    def _drain_by(self, host: str, source: str) -> Event | None:
        self._check_not_stale()
        return next((each for each in self._incidents_of(self.member(host)) if each.source == source), None)

    def drain(self, host: str, reason: str, source: str, ttl: float | None) -> None:
        with self.lock:
            evidence = {"summary": reason or "no reason was given", "reason": reason}
            if not (drain := self._drain_by(host, source)):
                event = Event(
                    "", "", Phase.OPENED, Kind.HOST_DRAINING, host=host, source=source, evidence=evidence
                )
                incident = self.open(event)
            elif drain.evidence != evidence or ttl or drain.incident in self._drains_end_ns:
                event = replace(drain, phase=Phase.UPDATED, evidence=evidence, time_ns=self.now_ns)
                incident = self.log.add(event).incident
            else:
                return
            self._drains_end_ns.pop(incident, None)
            if ttl:
                self._drains_end_ns[incident] = self.now_ns + round(ttl * SECOND)

    def undrain(self, host: str, source: str) -> None:
        with self.lock:
            if drain := self._drain_by(host, source):
                self.resolve(drain.incident, Resolution.RECOVERED)

    def forget(self, host: str) -> None:
        with self.lock:
            self._check_not_stale()
            incidents = self._incidents_of(self.member(host))
            if not any(each.host == host and each.kind in SILENT_KINDS for each in incidents):
                raise Unavailable(f"huygensd runs on {host}, and would join again at once: stop it first")
            for each in incidents:
                self.resolve(each.incident, Resolution.REMOVED)
            del self.states[host]
