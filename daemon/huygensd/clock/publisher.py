"""Logs each jump of mesh time. The log's rate limit lets all of these through."""

import logging

from huygens._units import format_duration
from huygens.core.clock.segment import Segment

log = logging.getLogger(__name__)

_ROUNDING_NS = 10


def log_jump(before: Segment | None, segment: Segment) -> None:
    """Call with each piece that is published, and the one that it replaces."""
    if not before:
        return
    size_ns = segment.ns_at(segment.start_ns) - before.ns_at(segment.start_ns)
    size = format_duration(size_ns, signed=True)
    if segment.timescale != before.timescale:
        log.warning(
            "mesh time jumped by %s, from timescale %016x to %016x", size, before.timescale, segment.timescale
        )
    elif abs(size_ns) > _ROUNDING_NS:
        log.warning("mesh time jumped by %s on this host, which had lost touch with the others", size)
