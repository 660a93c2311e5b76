"""One session: its tags, its replay window, and the splitting of messages into datagrams."""

import hashlib
import hmac

from huygens._keys import Key
from huygens.core import _native
from huygens.core.protocol import wire
from huygens.core.protocol.address import Route
from huygens.core.protocol.tuning import PROTOCOL
from huygens.core.protocol.wire import TAG_BYTES, TRAIN_LENGTH, Reject, Rejected

_REPLAY_WINDOW = 1024
_WHOLE_WINDOW = (1 << _REPLAY_WINDOW) - 1
_PROBE = int.from_bytes(wire.header(wire.DatagramKind.PROBE))


def tag(secret: bytes, purpose: bytes, data: bytes, size: int = TAG_BYTES) -> bytes:
    return hashlib.blake2b(data, key=secret, person=purpose, digest_size=size).digest()


def _probe_hash(secret: bytes) -> hashlib.blake2b:
    """Of a train's number. It gives the tags of all its probes."""
    return hashlib.blake2b(key=secret, person=b"huygens probe", digest_size=TRAIN_LENGTH * TAG_BYTES)


class Session:
    __slots__ = (
        "_counter", "_highest", "_receiving", "_seen", "_sending", "_unfinished",
        "flow", "key", "number", "peer_number", "route",
    )  # fmt: skip

    def __init__(
        self, key: Key, route: Route, number: int, peer_number: int, nonces: bytes, *, initiator: bool
    ) -> None:
        self.key, self.route, self.number, self.peer_number = key, route, number, peer_number
        self.flow = 0  # on which this end sends
        secrets = tag(key.secret, b"huygens session", nonces, 64)
        halves = secrets[:32], secrets[32:]
        self._sending, self._receiving = halves if initiator else halves[::-1]
        self._counter = self._highest = self._seen = 0
        self._unfinished: dict[tuple[int, int], dict[int, bytes]] = {}

    def seal(self, message: bytes) -> list[bytes]:
        parts = -(-len(message) // wire.PART_BYTES)
        assert 0 < parts <= wire.MAX_PARTS
        datagrams = []
        for part in range(parts):
            self._counter += 1
            body = wire.SEALED.pack(wire.SEALED_HEADER, self.peer_number, self._counter, part, parts)
            body += message[part * wire.PART_BYTES : (part + 1) * wire.PART_BYTES]
            datagrams.append(body + tag(self._sending, b"huygens message", body))
        return datagrams

    def open(self, datagram: bytes) -> bytes | None:
        """The message, once this datagram completes one."""
        body = datagram[:-TAG_BYTES]
        if not hmac.compare_digest(tag(self._receiving, b"huygens message", body), datagram[-TAG_BYTES:]):
            raise Rejected(Reject.BAD_TAG)
        _, _, counter, part, parts = wire.SEALED.unpack_from(body)
        self._admit(counter)
        if not part < parts <= wire.MAX_PARTS:
            raise Rejected(Reject.MALFORMED)
        if parts == 1:
            return body[wire.SEALED.size :]
        fragments = self._unfinished.setdefault((counter - part, parts), {})
        fragments[part] = body[wire.SEALED.size :]
        if len(fragments) == parts:
            del self._unfinished[counter - part, parts]
            return b"".join([fragments[index] for index in range(parts)])
        if len(self._unfinished) > PROTOCOL.max_unfinished:
            del self._unfinished[min(self._unfinished)]
        return None

    def _admit(self, counter: int) -> None:
        behind = self._highest - counter
        if behind < 0:
            self._seen = self._seen << -behind & _WHOLE_WINDOW | 1 if -behind < _REPLAY_WINDOW else 1
            self._highest = counter
        elif behind >= _REPLAY_WINDOW or self._seen >> behind & 1:
            raise Rejected(Reject.REPLAY)
        else:
            self._seen |= 1 << behind

    def make_trains(self, first: int, count: int) -> bytes:
        return _native.make_trains(_probe_hash(self._sending), _PROBE, self.peer_number, first, count)

    def keep_authentic(self, arrivals: _native.Arrivals) -> tuple[_native.Arrivals, int]:
        """The probes that the peer made, and how many others there were."""
        return _native.keep_authentic(_probe_hash(self._receiving), arrivals, PROTOCOL.max_trains_checked)
