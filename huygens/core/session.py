"""One session: its tags, its replay window, and the splitting of messages into datagrams."""

import hashlib
import hmac

import numpy as np

from huygens._keys import Key
from huygens.core import wire
from huygens.core.address import Route
from huygens.core.wire import TAG_BYTES, TRAIN_LENGTH, Flags, Records, Reject, Rejected

_REPLAY_WINDOW = 1024
_MOST_UNFINISHED = 2
_MOST_TRAINS_CHECKED = 1024  # in one batch, which bounds the work that forged probes can cause
_SEALED = wire.header(wire.Kind.SEALED)


def tag(secret: bytes, purpose: bytes, data: bytes, size: int = TAG_BYTES) -> bytes:
    return hashlib.blake2b(data, key=secret, person=purpose, digest_size=size).digest()


def _train_tags(secret: bytes, trains: list[int]) -> Records:
    """One hash of a train's number gives the tags of all its probes."""
    keyed = hashlib.blake2b(key=secret, person=b"huygens probe", digest_size=TRAIN_LENGTH * TAG_BYTES)
    digests = []
    for train in trains:
        state = keyed.copy()
        state.update(train.to_bytes(8))
        digests.append(state.digest())
    return np.frombuffer(b"".join(digests), ">u8").reshape(-1, 2)


class Session:
    __slots__ = (
        "_counter", "_highest", "_receiving", "_seen", "_sending", "_unfinished",
        "key", "number", "peer_number", "route",
    )  # fmt: skip

    def __init__(
        self, key: Key, route: Route, number: int, peer_number: int, nonces: bytes, *, initiator: bool
    ) -> None:
        self.key, self.route, self.number, self.peer_number = key, route, number, peer_number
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
            body = wire.SEALED.pack(_SEALED, self.peer_number, self._counter, part, parts)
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
        pieces = self._unfinished.setdefault((counter - part, parts), {})
        pieces[part] = body[wire.SEALED.size :]
        if len(pieces) == parts:
            del self._unfinished[counter - part, parts]
            return b"".join(pieces[index] for index in range(parts))
        if len(self._unfinished) > _MOST_UNFINISHED:
            del self._unfinished[min(self._unfinished)]
        return None

    def _admit(self, counter: int) -> None:
        behind = self._highest - counter
        if behind < 0:
            self._seen = (self._seen << min(-behind, _REPLAY_WINDOW)) % (1 << _REPLAY_WINDOW) | 1
            self._highest = counter
        elif behind >= _REPLAY_WINDOW or self._seen >> behind & 1:
            raise Rejected(Reject.REPLAY)
        else:
            self._seen |= 1 << behind

    def make_trains(self, first: int, count: int) -> bytes:
        probes = np.empty(count * TRAIN_LENGTH, wire.PROBE)
        probes["header"] = wire.header(wire.Kind.PROBE)
        probes["session"] = self.peer_number
        probes["sequence"] = np.arange(first * TRAIN_LENGTH, (first + count) * TRAIN_LENGTH)
        probes["tag"] = _train_tags(self._sending, list(range(first, first + count)))
        return probes.tobytes()

    def check_probes(self, arrivals: Records) -> Flags:
        """Which of these probes the peer made."""
        trains, places = np.divmod(arrivals["sequence"].astype(np.int64), TRAIN_LENGTH)
        known = sorted({train for train in trains.tolist() if train >= 0} or {0})[:_MOST_TRAINS_CHECKED]
        rows = np.searchsorted(known[:-1], trains)
        expected = _train_tags(self._receiving, known)[rows * TRAIN_LENGTH + places]
        genuine: Flags = (expected == arrivals["tag"]).all(axis=1) & (np.array(known)[rows] == trains)
        return genuine
