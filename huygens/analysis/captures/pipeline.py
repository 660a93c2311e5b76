"""Reads and aligns capture files, or explains why that fails, and writes the merged capture."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from huygens.analysis.captures.alignment import Alignment, Clock
from huygens.analysis.captures.exchanges import Conversation, Exchange, ExchangeFinder
from huygens.analysis.captures.fingerprints import scan
from huygens.analysis.captures.matching import CapturePair, OneWayPackets
from huygens.analysis.captures.pairing import pair
from huygens.analysis.captures.pcap import CaptureFile, Frame, Writer
from huygens.analysis.files import InputError

MAX_CLOCKS = 64
_BATCH = 2000  # frames; a capture of several queues is out of order by fewer


def _truncation_warnings(files: Sequence[CaptureFile]) -> list[str]:
    return [
        f"{each.path} is truncated or damaged, and was read up to that point"
        for each in files
        if each.is_truncated
    ]


class Captures:
    def __init__(self, paths: dict[str, Path], advance: Callable[[int], None]) -> None:
        self._files, pairs = [CaptureFile(each) for each in paths.values()], dict[bytes, int]()
        seen = [
            scan(file, pairs, lambda: advance(sum(each.position for each in self._files)))
            for file in self._files
        ]
        clocks = [
            Clock(name, each.file.resolution_ns, each.span_ns) for name, each in zip(paths, seen, strict=True)
        ]
        self._links, detail_bytes = [each.links for each in seen], min(each.detail_bytes for each in seen)
        warnings = _truncation_warnings(self._files)
        edges, is_bounded = pair(list(paths), seen, pairs, detail_bytes, warnings)
        del seen
        self.alignment = Alignment(clocks, edges, is_bounded=is_bounded)
        self.alignment.warnings += warnings

    def _converted_frames(self, index: int) -> Iterator[tuple[int, int, Frame]]:
        frames, clock = self._files[index].frames(), self.alignment.clocks[index]
        held: list[tuple[int, int, Frame]] = []
        while batch := list(itertools.islice(frames, _BATCH)):
            times_ns = clock.to_mesh(np.array([each.ns for each in batch])).tolist()
            held += [(ns, index, each._replace(ns=ns)) for ns, each in zip(times_ns, batch, strict=True)]
            held.sort(key=lambda each: each[0])
            yield from held[:-_BATCH]
            held = held[-_BATCH:]
        yield from held

    def write_merged(self, file: IO[bytes]) -> None:
        writer, names = Writer(file), [each.name for each in self.alignment.clocks]
        for name, links in zip(names, self._links, strict=True):
            for link in sorted(links):
                writer.declare(name, link)
        for _, index, frame in heapq.merge(*map(self._converted_frames, range(len(names)))):
            writer.write(names[index], frame)


def from_exchanges(name: str, path: Path) -> tuple[Alignment, dict[Conversation, list[Exchange]]]:
    """Each server is a clock, as if it had made a capture too."""
    found = ExchangeFinder().read(file := CaptureFile(path))
    if not found:
        raise InputError(
            f"{path} holds no whole NTP or PTP exchange (of PTP, only end-to-end ones count). "
            "To align ordinary traffic, give captures from two or more hosts"
        )
    busiest = dict(sorted(found.items(), key=lambda each: (-len(each[1]), each[0]))[: MAX_CLOCKS - 1])
    clients, edges = Counter((each.protocol, each.server) for each in found), []
    tables = [np.array(each).T for each in busiest.values()]
    span_ns = min(int(each[0].min()) for each in tables), max(int(each[3].max()) for each in tables)
    clocks = [Clock(name, file.resolution_ns, span_ns)]
    for conversation, (sent_ns, received_ns, answered_ns, returned_ns) in zip(busiest, tables, strict=True):
        label = f"{conversation.protocol} {conversation.server}" + f" for {conversation.client}" * (
            clients[conversation[:2]] > 1
        )
        requests = OneWayPackets(sent_ns, received_ns, sent_ns[:0])
        replies = OneWayPackets(answered_ns, returned_ns, sent_ns[:0])
        edges.append(CapturePair(0, len(clocks), requests, replies))
        clocks.append(Clock(label, 1, (int(received_ns.min()), int(answered_ns.max()))))
    alignment = Alignment(clocks, edges)
    alignment.warnings += _truncation_warnings([file])
    if len({each[::2] for each in found}) > len({each.protocol for each in found}):
        alignment.warnings.append(
            "several clients are in this capture. Only figures for the host that made it mean anything"
        )
    if len(found) > len(busiest):
        alignment.warnings.append(f"only the busiest {len(busiest)} of {len(found)} conversations are fitted")
    return alignment, found
