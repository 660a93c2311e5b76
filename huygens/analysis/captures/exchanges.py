"""Finds NTP's and PTP's exchanges in one capture. The capture's stamps stand for the client's."""

import ipaddress
import struct
from collections import defaultdict
from typing import NamedTuple

from huygens._units import SECOND
from huygens.analysis.captures import headers
from huygens.analysis.captures.pcap import CaptureFile

_NTP_PORT, _PTP_PORTS = 123, (319, 320)
_NTP_CLIENT, _NTP_SERVER, _NTP_EPOCH_NS, _NTP_ERA_NS = 3, 4, -2_208_988_800 * SECOND, SECOND << 32
_SYNC, _DELAY_REQUEST, _FOLLOW_UP, _DELAY_RESPONSE, _ANNOUNCE = 0, 1, 8, 9, 11
_TWO_STEP, _PTP_TIMESCALE = 0x0200, 0x0008
_FRESH_NS = 60 * SECOND


class Exchange(NamedTuple):
    """The first and the last are by the capture's clock."""

    sent_ns: int
    received_ns: int
    answered_ns: int
    returned_ns: int

    @property
    def offset_ns(self) -> int:
        """As for any clock: the capture's minus the server's."""
        return (self.sent_ns - self.received_ns + self.returned_ns - self.answered_ns) // 2

    @property
    def round_trip_ns(self) -> int:
        return self.received_ns - self.sent_ns + self.returned_ns - self.answered_ns


class Conversation(NamedTuple):
    protocol: str
    server: str
    client: str


class _Answer(NamedTuple):
    """A Delay_Req that the master has answered."""

    conversation: Conversation
    sent_ns: int
    received_ns: int


def _ntp_ns(stamp: bytes, near_ns: int) -> int:
    ns = (int.from_bytes(stamp) * SECOND >> 32) + _NTP_EPOCH_NS
    return ns + (near_ns - ns + _NTP_ERA_NS // 2) // _NTP_ERA_NS * _NTP_ERA_NS


def _port_name(identity: bytes) -> str:
    return f"{identity[:3].hex()}.{identity[3:5].hex()}.{identity[5:8].hex()}-{int.from_bytes(identity[8:])}"


class ExchangeFinder:
    def __init__(self) -> None:
        self._found: dict[Conversation, list[Exchange]] = defaultdict(list)
        self._requests: dict[bytes, tuple[int, bytes | None]] = {}
        self._earlier: dict[bytes, Exchange] = {}  # by the server's stamp of receipt, for interleaved mode
        self._pending: dict[bytes, tuple[int, int]] = {}  # a two-step Sync's arrival and correction
        self._syncs: dict[bytes, tuple[int, int]] = {}  # each master's latest: when it left, and arrived
        self._answered: dict[bytes, list[_Answer]] = defaultdict(list)  # with no Sync before them
        self._ahead_of_utc_ns: dict[str, int] = {}

    def read(self, file: CaptureFile) -> dict[Conversation, list[Exchange]]:
        for ns, link, length, data in file.frames():
            kind, start = headers.network_layer(link, data)
            if kind == headers.PTP:
                self._ptp(ns, data[start:])
            elif (found := headers.transport(link, data, length)) and found.protocol == headers.UDP:
                ports = [int.from_bytes(data[at : at + 2]) for at in (found.start, found.start + 2)]
                payload, half = data[found.start + 8 :], len(found.addresses) // 2
                if ports[1] in _PTP_PORTS:
                    self._ptp(ns, payload)
                elif _NTP_PORT in ports and len(payload) >= 48:
                    self._ntp(ns, found.addresses[:half], found.addresses[half:], payload)
        return {
            conversation: kept
            for conversation, each in self._found.items()
            if (kept := self._in_utc(conversation, each))
        }

    def _in_utc(self, conversation: Conversation, exchanges: list[Exchange]) -> list[Exchange]:
        ahead_ns = self._ahead_of_utc_ns.get(conversation.server, 0)
        moved = (
            each._replace(received_ns=each.received_ns - ahead_ns, answered_ns=each.answered_ns - ahead_ns)
            for each in exchanges
        )
        return [each for each in moved if min(each) >= 0 and max(each) < 1 << 62]

    def _ntp(self, ns: int, source: bytes, target: bytes, packet: bytes) -> None:
        """A reply names its request by echoing one of its stamps, which may be a random number."""
        mode, origin, received, sent = packet[0] & 7, packet[24:32], packet[32:40], packet[40:48]
        stratum, key = packet[1], target + source + origin
        if mode == _NTP_CLIENT:
            self._requests[source + target + received] = ns, origin
            self._requests[source + target + sent] = ns, None
        elif mode == _NTP_SERVER and stratum and (request := self._requests.pop(key, None)):
            whole = Exchange(request[0], _ntp_ns(received, ns), _ntp_ns(sent, ns), ns)
            conversation = Conversation(
                "ntp", str(ipaddress.ip_address(source)), str(ipaddress.ip_address(target))
            )
            if request[1] is None:
                self._found[conversation].append(whole)
            else:  # interleaved: it tells when the reply before it left
                if earlier := self._earlier.pop(source + request[1], None):
                    self._found[conversation].append(earlier._replace(answered_ns=whole.answered_ns))
                self._earlier[source + received] = whole

    def _ptp(self, ns: int, packet: bytes) -> None:
        if len(packet) < 44 or packet[1] & 15 != 2:
            return
        kind, domain, (flags, correction) = packet[0] & 15, packet[4:5], struct.unpack_from("!Hq", packet, 6)
        port, sequence, correction_ns = packet[20:30], packet[30:32], correction >> 16
        stamp_ns = int.from_bytes(packet[34:40]) * SECOND + int.from_bytes(packet[40:44])
        master = domain + port
        if kind == _SYNC and flags & _TWO_STEP:
            self._pending[master + sequence] = ns, correction_ns
        elif kind == _SYNC:
            self._sync(master, stamp_ns + correction_ns, ns)
        elif kind == _FOLLOW_UP and (sync := self._pending.pop(master + sequence, None)):
            self._sync(master, stamp_ns + correction_ns + sync[1], sync[0])
        elif kind == _DELAY_REQUEST:
            self._requests[domain + port + sequence] = ns, None
        elif kind == _ANNOUNCE and flags & _PTP_TIMESCALE:
            self._ahead_of_utc_ns[_port_name(port)] = int.from_bytes(packet[44:46], signed=True) * SECOND
        elif kind == _DELAY_RESPONSE and (
            request := self._requests.pop(domain + packet[44:54] + sequence, None)
        ):
            conversation = Conversation("ptp", _port_name(port), _port_name(packet[44:54]))
            answer = _Answer(conversation, request[0], stamp_ns - correction_ns)
            if master not in self._syncs or not self._complete(answer, *self._syncs[master]):
                self._answered[master].append(answer)

    def _sync(self, master: bytes, left_ns: int, arrived_ns: int) -> None:
        self._syncs[master] = left_ns, arrived_ns
        for answer in self._answered.pop(master, ()):
            self._complete(answer, left_ns, arrived_ns)

    def _complete(self, answer: _Answer, left_ns: int, arrived_ns: int) -> bool:
        if is_fresh := abs(answer.sent_ns - arrived_ns) < _FRESH_NS:
            self._found[answer.conversation].append(
                Exchange(answer.sent_ns, answer.received_ns, left_ns, arrived_ns)
            )
        return is_fresh
