"""Reduces a capture to each packet's time and a fingerprint that is the same in every capture.

The fingerprint omits what changes on the way: link headers, hop counts, checksums, and the length, since
offload splits and merges segments. So a large segment has the same fingerprint as its first part.
Behind a NAT the addresses and ports change too, and a second fingerprint omits those.
"""

from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from huygens._units import US
from huygens.analysis.captures import headers
from huygens.analysis.captures.headers import ICMP, ICMPV6, TCP, UDP
from huygens.analysis.captures.pcap import CaptureFile
from huygens.analysis.files import InputError
from huygens.core.arrays import Flags, Ints

MAX_PACKETS = 20_000_000
DETAIL_BYTES = 64  # of a datagram's payload, or a segment's options
_DUPLICATE_NS = 200 * US  # `-i any` sees a packet on a bond, a bridge or a VLAN, and again on its port
_SYN_FIN_RST = 0x07
_ECHOES = {(ICMP, 8), (ICMP, 0), (ICMPV6, 128), (ICMPV6, 129)}  # ping's requests and replies
_MIXERS = np.random.default_rng(0).integers(1 << 63, size=DETAIL_BYTES // 8, dtype=np.uint64) * 2 + 1


@dataclass
class ScannedCapture:
    file: CaptureFile
    links: set[int]
    span_ns: tuple[int, int]
    ns: Ints
    flows: Ints  # a hash of the addresses and ports
    heads: Ints  # and of the rest of the headers
    details: NDArray[np.uint8]
    routes: Ints  # twice the number of its pair of addresses, and one more in one of the two directions
    is_unmerged: Flags  # offload never merges it with another
    detail_bytes: int  # that the snap length left of every packet
    is_outgoing: dict[int, bool]  # for each route, if the capture says so


@dataclass
class Packets:
    """The packets that one capture saw only once, sorted by fingerprint."""

    hashes: NDArray[np.uint64]
    first_ns: Ints
    last_ns: Ints
    flows: Ints
    routes: Ints
    is_unmerged: Flags


def scan(file: CaptureFile, pairs: dict[bytes, int], advance: Callable[[], None]) -> ScannedCapture:
    """`pairs` numbers the routes, alike for all captures."""
    rows, details, links, detail_bytes = array("q"), bytearray(), set(), DETAIL_BYTES
    reached, is_outgoing = dict[bytes, int](), dict[int, bool]()
    first_ns, last_ns, count = 1 << 62, 0, 0
    for count, (ns, link, length, data) in enumerate(file.frames(), 1):
        first_ns, last_ns = min(first_ns, ns), max(last_ns, ns)
        links.add(link)
        if count % 10_000 == 0:
            advance()
            if count > MAX_PACKETS:
                raise InputError(
                    f"{file.path} has over {MAX_PACKETS:,} packets. Cut it with editcap, or a filter"
                )
        if not (found := headers.transport(link, data, length)):
            continue
        addresses, protocol, at, size, identification = found
        if protocol == UDP and len(data) >= at + 4:
            flow, head = addresses + data[at : at + 4], b""
            start, wanted, is_unmerged = at + 8, size - 8, True
        elif protocol == TCP and len(data) >= at + 14:
            start, wanted = at + 20, (data[at + 12] >> 4) * 4 - 20
            carried, flags = size - 20 - wanted, data[at + 13] & _SYN_FIN_RST
            head, is_unmerged = data[at + 4 : at + 12] + bytes([carried > 0 or flags << 1]), carried <= 0
            flow, sequence = addresses + data[at : at + 4], int.from_bytes(head[:4])
            if carried > 0 and _is_retransmission(reached, flow, sequence, carried):
                continue
        elif len(data) >= at + 8 and (protocol, data[at]) in _ECHOES:
            # With no IP id, a sequence number alone would match other hosts' pings through NAT.
            split = at + 6 if any(identification) else at + 8
            flow, head = addresses + data[at + 4 : split], data[at : at + 2] + data[split : at + 8]
            start, wanted, is_unmerged = at + 8, size - 8, True
        else:
            continue
        wanted = min(max(wanted, 0), DETAIL_BYTES)
        if len(detail := data[start : start + wanted]) < wanted:
            detail_bytes = min(detail_bytes, len(detail))
        if (route := pairs.get(addresses)) is None:
            half = len(addresses) // 2
            route = pairs[addresses] = pairs.get(addresses[half:] + addresses[:half], 2 * len(pairs) + 1) ^ 1
        if (is_own := headers.is_outgoing(link, data)) is not None:
            is_outgoing[route] = is_own or is_outgoing.get(route, False)
        rows.extend((ns, hash(flow), hash(head + identification), route, is_unmerged))
        details += detail.ljust(DETAIL_BYTES, b"\0")
    if not rows:
        raise InputError(f"{file.path}: {_why_none(count, links)}")
    ns_column, flows, heads, routes, unmerged = np.frombuffer(rows, np.int64).reshape(-1, 5).T
    table = np.frombuffer(details, np.uint8).reshape(-1, DETAIL_BYTES)
    return ScannedCapture(
        file,
        links,
        (first_ns, last_ns),
        ns_column,
        flows,
        heads,
        table,
        routes,
        unmerged > 0,
        detail_bytes,
        is_outgoing,
    )


def _why_none(count: int, links: set[int]) -> str:
    if unknown := links - headers.LINKS.keys():
        return f"its link type, {min(unknown)}, is not Ethernet, raw IP or `-i any`"
    if count:
        return "it has no TCP, UDP or ping packets, or too little of each: use a snap length of 128"
    return "it has no packets"


def _is_retransmission(reached: dict[bytes, int], flow: bytes, sequence: int, carried: int) -> bool:
    """Whether it starts below the flow's furthest byte.

    A first copy inside a larger segment has another fingerprint.
    """
    furthest, end = reached.get(flow), (sequence + carried) & 0xFFFFFFFF
    behind = 0 if furthest is None else (furthest - sequence) & 0xFFFFFFFF
    if not 0 < behind < 1 << 26 or carried > behind:
        reached[flow] = end
    return 0 < behind < 1 << 26


def fingerprint(seen: ScannedCapture, detail_bytes: int, *, through_nat: bool = False) -> Packets:
    """A fingerprint that repeats later cannot be matched safely, and is dropped."""
    seen.details[:, detail_bytes:] = 0
    hashes = (seen.heads if through_nat else seen.heads ^ seen.flows).astype(np.uint64)
    for column, mixer in zip(seen.details.view(np.uint64).T, _MIXERS, strict=True):
        hashes = (hashes ^ column) * mixer
        hashes ^= hashes >> np.uint64(32)
    order = np.lexsort((seen.ns, hashes))
    hashes, ns = hashes[order], seen.ns[order]
    firsts = np.flatnonzero(np.concatenate(([True], hashes[1:] != hashes[:-1])))
    lasts = np.append(firsts[1:], len(hashes)) - 1
    once = ns[lasts] - ns[firsts] <= _DUPLICATE_NS
    firsts, lasts = firsts[once], lasts[once]
    kept = order[firsts]
    return Packets(
        hashes[firsts], ns[firsts], ns[lasts], seen.flows[kept], seen.routes[kept], seen.is_unmerged[kept]
    )
