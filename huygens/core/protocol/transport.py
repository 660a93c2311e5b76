"""Opens sessions by challenge, renews them, and carries messages through them.

A peer may be silent only because one of the equal-cost routes is dead. So hellos to it also leave from other
source ports, and ask for their answers from others. A session keeps the pair of flows that opened it.
"""

import hmac
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from huygens._keys import Key
from huygens.core.interval import Interval
from huygens.core.protocol import messages, wire
from huygens.core.protocol.address import Route
from huygens.core.protocol.messages import Message
from huygens.core.protocol.rejections import Rejections
from huygens.core.protocol.session import Session, tag
from huygens.core.protocol.tuning import PROTOCOL
from huygens.core.protocol.wire import FLOWS, NONCE_BYTES, TAG_BYTES, DatagramKind, Reject, Rejected

Entropy = Callable[[int], bytes]

_NO_NONCE = bytes(NONCE_BYTES)


class Send(Struct, gc=False):
    route: Route
    datagram: bytes
    fills_mtu: bool = False
    flow: int = 0
    ttl: int = 0  # 0: the usual one


@dataclass(slots=True)
class _Contact:
    used_ns: int
    heard_ns: int = 0
    agreed_ns: int = 0  # when it was last heard in the session that is used for sending
    hello_ns: int = 0
    attempts: int = 0  # to open a session, since the last that did
    generation: int = 0  # counts sessions established
    sessions: list[Session] = field(default_factory=list)  # the newest, last, is used for sending
    nonces: list[bytes] = field(default_factory=list)
    waiting: list[tuple[int, bytes]] = field(default_factory=list)


class _Attempt(NamedTuple):
    route: Route
    key: Key
    number: int
    generation: int
    flow: int


class Transport:
    def __init__(self, keys: tuple[Key, ...], entropy: Entropy, emit: Callable[[Send], None]) -> None:
        self.rejections = Rejections()
        self.own_port = 0  # as peers see it; 0 if that is not known, as behind NAT
        self.hosts = 0  # in the mesh
        self.interval, self._swept_ns = Interval(), 0
        self._entropy, self._emit = entropy, emit
        self._contacts: dict[Route, _Contact] = {}
        self._sessions: dict[int, Session] = {}
        self._attempts: dict[bytes, _Attempt] = {}
        # Nonces already answered, each with the session that it may yet confirm.
        self._answered: OrderedDict[bytes, Session] = OrderedDict()
        self._notices_left = PROTOCOL.notices_per_second
        self._keys: dict[bytes, Key] = {key.id: key for key in keys}
        self._purge_ns: int | None = None
        self._overloaded_ns: int | None = None

    def note_overload(self, now_ns: int) -> None:
        """This host is behind. Its peers will send hellos for that, and answering would keep it behind."""
        self._overloaded_ns = now_ns

    def set_keys(self, now_ns: int, keys: tuple[Key, ...]) -> None:
        if set(self._keys.values()) - set(keys):
            self._purge_ns = now_ns + PROTOCOL.key_grace_ns
        self._keys = {key.id: key for key in keys}

    def session_to(self, route: Route) -> Session | None:
        contact = self._contacts.get(route)
        return contact.sessions[-1] if contact and contact.sessions else None

    def session_numbered(self, number: int) -> Session | None:
        return self._sessions.get(number)

    def send(self, now_ns: int, route: Route, message: Message, quiet_ns: int | None = None) -> None:
        """`quiet_ns`: within which the peer should have been heard. By default it is a coordinator."""
        contact = self._contacts.get(route) or self._contacts.setdefault(route, _Contact(now_ns))
        contact.used_ns = now_ns
        data = messages.encode(message)
        if contact.sessions:
            self._transmit(contact.sessions[-1], data)
            retired = self._purge_ns and contact.sessions[-1].key not in self._keys.values()
            if (
                now_ns - contact.heard_ns < (quiet_ns or self.interval.scaled(PROTOCOL.quiet_ns))
                and not retired
            ):
                return
        contact.waiting = [*contact.waiting[1 - PROTOCOL.kept_per_contact :], (now_ns, data)]
        if not contact.hello_ns or abs(now_ns - contact.hello_ns) >= PROTOCOL.hello_gap_ns:
            self._send_hello(now_ns, route, contact)

    def send_on(self, route: Route, message: Message, flow: int, ttl: int = 0) -> None:
        """Sends a short message on one flow, if there is a session."""
        if session := self.session_to(route):
            (datagram,) = session.seal(messages.encode(message))
            self._emit(Send(route, datagram, flow=flow, ttl=ttl))

    def send_padded(self, route: Route, message: Message, flow: int | None = None) -> None:
        """Sends a short message in a datagram as large as the route takes, if there is a session."""
        if session := self.session_to(route):
            (datagram,) = session.seal(messages.encode(message))
            self._emit(
                Send(
                    route, wire.padded(datagram), fills_mtu=True, flow=session.flow if flow is None else flow
                )
            )

    def receive(self, now_ns: int, route: Route, datagram: bytes) -> tuple[Route, Message] | None:
        """The message that this datagram completes, and the route on which to answer it."""
        try:
            if wire.is_sealed(datagram) or wire.is_sealed(datagram := wire.unpadded(datagram)):
                return self._open(now_ns, datagram)
            kind = wire.kind_of(datagram)
            if kind not in (DatagramKind.HELLO, DatagramKind.WELCOME, DatagramKind.NOTICE):
                raise Rejected(Reject.MALFORMED)
            self._handshake(now_ns, route, kind, datagram)
        except Rejected as rejected:
            self.rejections.add_from(now_ns, route.remote, rejected.reason, rejected.detail)
        return None

    def sweep(self, now_ns: int) -> None:
        """Call once a second."""
        self._notices_left = PROTOCOL.notices_per_second
        if abs(now_ns - self._swept_ns) > PROTOCOL.idle_check_ns:
            self._swept_ns = now_ns
            self._drop_idle(now_ns - PROTOCOL.idle_ns)
        if self._purge_ns and now_ns >= self._purge_ns:
            self._purge_ns, keys = None, set(self._keys.values())
            self._sessions = {number: each for number, each in self._sessions.items() if each.key in keys}
            for contact in self._contacts.values():
                contact.sessions = [each for each in contact.sessions if each.key in keys]

    def _drop_idle(self, since_ns: int) -> None:
        for route in [route for route, contact in self._contacts.items() if contact.used_ns < since_ns]:
            contact = self._contacts.pop(route)
            for session in contact.sessions:
                self._sessions.pop(session.number, None)
            for nonce in contact.nonces:
                self._attempts.pop(nonce, None)

    def _transmit(self, session: Session, data: bytes) -> None:
        for datagram in session.seal(data):
            self._emit(Send(session.route, datagram, False, session.flow))

    def _send_handshake(
        self, route: Route, kind: DatagramKind, key: Key, number: int, *nonces: bytes, flow: int = 0
    ) -> None:
        body = wire.HANDSHAKE.pack(wire.header(kind), key.id, number, *nonces)
        self._emit(Send(route, body + tag(key.secret, b"huygens greeting", body), flow=flow))

    def _free_number(self) -> int:
        while (number := int.from_bytes(self._entropy(4))) in self._sessions:
            pass
        return number

    def _send_hello(self, now_ns: int, route: Route, contact: _Contact) -> None:
        """Each unanswered hello moves on to the next key, so any one that both hosts hold will do."""
        keys = list(self._keys.values())
        key, usual = keys[contact.attempts % len(keys)], contact.sessions[-1].flow if contact.sessions else 0
        hellos = [(usual, _NO_NONCE)] + [
            (out % (FLOWS + 1), wire.RETURN_PATH.pack(self.own_port, back % (FLOWS + 1)))
            for out, back in (self._entropy(2) for _ in range(self._search_width(contact)))
        ]
        contact.attempts, contact.hello_ns = contact.attempts + 1, now_ns
        for flow, return_path in hellos:
            nonce, attempt = (
                self._entropy(NONCE_BYTES),
                _Attempt(route, key, self._free_number(), contact.generation, flow),
            )
            contact.nonces.append(nonce)
            self._attempts[nonce] = attempt
            self._send_handshake(
                route, DatagramKind.HELLO, key, attempt.number, nonce, return_path, flow=flow
            )
        while len(contact.nonces) > PROTOCOL.kept_per_contact * (1 + PROTOCOL.searching_hellos):
            self._attempts.pop(contact.nonces.pop(0), None)

    def _search_width(self, contact: _Contact) -> int:
        """How many hellos to send on other flows. A new peer is first tried on the usual one alone."""
        if not self.own_port or not (contact.sessions or contact.attempts):
            return 0
        if contact.attempts >= PROTOCOL.searches:
            return contact.attempts % 2
        return max(
            PROTOCOL.searching_hellos * PROTOCOL.search_hosts // max(self.hosts, PROTOCOL.search_hosts),
            contact.attempts % 2,
        )

    def _handshake(self, now_ns: int, route: Route, kind: int, datagram: bytes) -> None:
        body = datagram[:-TAG_BYTES]
        if len(body) != wire.HANDSHAKE.size:
            raise Rejected(Reject.MALFORMED)
        _, key_id, peer_number, nonce, answered = wire.HANDSHAKE.unpack(body)
        key = self._keys.get(key_id)
        if key is None:
            if kind == DatagramKind.HELLO and self._notices_left:
                # The other host cannot check this either, which is how its operator learns the cause.
                self._notices_left -= 1
                self._send_handshake(
                    route, DatagramKind.NOTICE, next(iter(self._keys.values())), 0, _NO_NONCE, nonce
                )
            raise Rejected(Reject.UNKNOWN_KEY, key_id.hex())
        if not hmac.compare_digest(tag(key.secret, b"huygens greeting", body), datagram[-TAG_BYTES:]):
            raise Rejected(Reject.BAD_TAG)
        if kind == DatagramKind.HELLO:
            port, flow = wire.RETURN_PATH.unpack(answered)
            route = route._replace(port=port or route.port)
            if not self._can_wait(now_ns, route, key):
                self._welcome(route, key, peer_number, nonce, flow if port and flow <= FLOWS else None)
            return
        attempt = self._attempts.pop(answered, None)
        if attempt is None:
            raise Rejected(Reject.REPLAY)
        # A peer that was frozen answers every hello at once, which would push out the session of its probes.
        needed = attempt.generation == self._contacts[attempt.route].generation
        is_welcome = kind == DatagramKind.WELCOME and attempt.key == key
        if is_welcome and needed and attempt.number not in self._sessions:
            session = Session(
                key, attempt.route, attempt.number, peer_number, answered + nonce, initiator=True
            )
            self._sessions[session.number], session.flow = session, attempt.flow
            self._establish(now_ns, session)

    def _can_wait(self, now_ns: int, route: Route, key: Key) -> bool:
        """Whether a hello would only replace a session that works, at a time when there is more to do."""
        if self._overloaded_ns is None or abs(now_ns - self._overloaded_ns) > PROTOCOL.overload_ns:
            return False
        contact = self._contacts.get(route)
        if not contact or not contact.sessions or contact.sessions[-1].key != key:
            return False
        return abs(now_ns - contact.agreed_ns) < PROTOCOL.session_proven_ns

    def _welcome(self, route: Route, key: Key, peer_number: int, nonce: bytes, flow: int | None) -> None:
        if nonce in self._answered:
            raise Rejected(Reject.REPLAY)
        ours = self._entropy(NONCE_BYTES)
        session = Session(key, route, self._free_number(), peer_number, nonce + ours, initiator=False)
        last = self.session_to(route)
        session.flow = flow if flow is not None else last.flow if last else 0
        self._sessions[session.number] = self._answered[nonce] = session
        if len(self._answered) > PROTOCOL.max_half_open:
            _, oldest = self._answered.popitem(last=False)
            if not self._contact_of(oldest):
                self._sessions.pop(oldest.number, None)
        self._send_handshake(route, DatagramKind.WELCOME, key, session.number, ours, nonce, flow=session.flow)

    def _contact_of(self, session: Session) -> _Contact | None:
        """None unless the session is established."""
        contact = self._contacts.get(session.route)
        return contact if contact and session in contact.sessions else None

    def _establish(self, now_ns: int, session: Session) -> _Contact:
        if session.route not in self._contacts and len(self._contacts) >= PROTOCOL.max_contacts:
            del self._sessions[session.number]
            raise Rejected(Reject.OVERLOAD)
        contact = self._contacts.setdefault(session.route, _Contact(now_ns))
        contact.heard_ns, contact.attempts = now_ns, 0
        contact.generation += 1
        contact.sessions.append(session)
        if len(contact.sessions) > PROTOCOL.kept_per_contact:
            self._sessions.pop(contact.sessions.pop(0).number, None)
        for since_ns, data in contact.waiting:
            if now_ns - since_ns < PROTOCOL.hello_gap_ns:
                self._transmit(session, data)
        contact.waiting = []
        return contact

    def _open(self, now_ns: int, datagram: bytes) -> tuple[Route, Message] | None:
        session = self._sessions.get(int.from_bytes(datagram[4:8]))
        if session is None:
            raise Rejected(Reject.UNKNOWN_SESSION)
        data = session.open(datagram)
        contact = self._contacts.get(session.route)
        if not contact or session not in contact.sessions:
            contact = self._establish(now_ns, session)
        contact.heard_ns = contact.used_ns = now_ns
        if session is contact.sessions[-1]:
            contact.agreed_ns = now_ns
        return None if data is None else (session.route, messages.decode(data))
