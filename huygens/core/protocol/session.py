"""One session: its tags, its replay window, and the splitting of messages into datagrams."""

import hashlib
from hmac import compare_digest

from huygens._keys import Key
from huygens.core import _native
from huygens.core.protocol import wire
from huygens.core.protocol.address import Route
from huygens.core.protocol.tuning import PROTOCOL
from huygens.core.protocol.wire import TAG_BYTES, TRAIN_LENGTH, Reject, Rejected

_REPLAY_WINDOW = 1024
_WHOLE_WINDOW = (1 << _REPLAY_WINDOW) - 1
_SEALED, _HEADER_BYTES, _PART_BYTES = wire.SEALED_HEADER, wire.SEALED.size, wire.PART_BYTES
_pack_header, _unpack_header = wire.SEALED.pack, wire.SEALED.unpack_from
_PROBE = int.from_bytes(wire.header(wire.DatagramKind.PROBE))


def tag(secret: bytes, purpose: bytes, data: bytes, size: int = TAG_BYTES) -> bytes:
    return hashlib.blake2b(data, key=secret, person=purpose, digest_size=size).digest()


def _probe_hash(secret: bytes) -> hashlib.blake2b:
    """Of a train's number. It gives the tags of all its probes."""
    return hashlib.blake2b(key=secret, person=b"huygens probe", digest_size=TRAIN_LENGTH * TAG_BYTES)


class Session:
    __slots__ = (
        "_counter", "_highest", "_missing", "_opener", "_receiving", "_sealer", "_sending", "_unfinished",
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
        self._sealer, self._opener = (
            hashlib.blake2b(key=secret, person=b"huygens message", digest_size=TAG_BYTES)
            for secret in (self._sending, self._receiving)
        )
        self._counter = self._highest = 0
        self._missing = 0  # a bit for each counter behind the highest that may yet come
        self._unfinished: dict[tuple[int, int], dict[int, bytes]] = {}

    def seal(self, message: bytes) -> list[bytes]:
        if len(message) <= _PART_BYTES:
            return [self._seal_part(message, 0, 1)]
        starts = range(0, len(message), _PART_BYTES)
        assert len(starts) <= wire.MAX_PARTS
        return [
            self._seal_part(message[at : at + _PART_BYTES], part, len(starts))
            for part, at in enumerate(starts)
        ]

    def _seal_part(self, data: bytes, part: int, parts: int) -> bytes:
        self._counter += 1
        body, state = (
            _pack_header(_SEALED, self.peer_number, self._counter, part, parts) + data,
            self._sealer.copy(),
        )
        state.update(body)
        return body + state.digest()

    def open(self, datagram: bytes) -> bytes | None:
        """The message, once this datagram completes one."""
        state = self._opener.copy()
        state.update(datagram[:-TAG_BYTES])
        if not compare_digest(state.digest(), datagram[-TAG_BYTES:]):
            raise Rejected(Reject.BAD_TAG)
        _, _, counter, part, parts = _unpack_header(datagram)
        self._admit(counter)
        if not part < parts <= wire.MAX_PARTS:
            raise Rejected(Reject.MALFORMED)
        if parts == 1:
            return datagram[_HEADER_BYTES:-TAG_BYTES]
        fragments = self._unfinished.setdefault((counter - part, parts), {})
        fragments[part] = datagram[_HEADER_BYTES:-TAG_BYTES]
        if len(fragments) == parts:
            del self._unfinished[counter - part, parts]
            return b"".join([fragments[index] for index in range(parts)])
        if len(self._unfinished) > PROTOCOL.max_unfinished:
            del self._unfinished[min(self._unfinished)]
        return None

    def _admit(self, counter: int) -> None:
        behind = self._highest - counter
        if behind == -1 and not self._missing:
            self._highest = counter
        elif behind < 0:
            ahead = min(-behind, _REPLAY_WINDOW)
            skipped = (1 << ahead) - 2
            self._highest, self._missing = counter, (self._missing << ahead | skipped) & _WHOLE_WINDOW
        elif behind < _REPLAY_WINDOW and self._missing >> behind & 1:
            self._missing ^= 1 << behind
        else:
            raise Rejected(Reject.REPLAY)

    def make_trains(self, first: int, count: int) -> bytes:
        return _native.make_trains(_probe_hash(self._sending), _PROBE, self.peer_number, first, count)

    def keep_authentic(self, arrivals: _native.Arrivals) -> tuple[_native.Arrivals, int]:
        """The probes that the peer made, and how many others there were."""
        return _native.keep_authentic(_probe_hash(self._receiving), arrivals, PROTOCOL.max_trains_checked)
