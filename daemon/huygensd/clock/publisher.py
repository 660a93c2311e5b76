"""Writes mesh time to the shared page and the history, and logs each jump of it."""

import logging

from huygens._units import format_duration
from huygens.core.clock.history_recorder import HistoryRecorder
from huygens.core.clock.segment import Segment
from huygens.core.clock.system_clock import Knot
from huygens.linux.page_writer import PageWriter
from huygensd.clock.reference_error import ReferenceClockError
from huygensd.notices import Notices

log = logging.getLogger(__name__)

_ROUNDING_NS = 10


def _log_jump(before: Segment | None, segment: Segment) -> None:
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


class Publisher:
    def __init__(
        self,
        page: PageWriter,
        reference_error: ReferenceClockError,
        recorder: HistoryRecorder | None,
        notices: Notices,
    ) -> None:
        self._page, self._reference_error = page, reference_error
        self._recorder, self._notices = recorder, notices

    def restored(self) -> Segment | None:
        """The last segment that an earlier daemon published."""
        return self._page.last_segment()

    def add_segment(self, segment: Segment) -> bool:
        """False, and nothing is published, if its start has passed."""
        self._reference_error.take_segment(segment)
        before = self._page.last_segment()
        if not self._page.add_segment(segment):
            return False
        _log_jump(before, segment)
        if self._recorder:
            self._recorder.add_segment(segment)
        return True

    def add_knot(self, knot: Knot, reference: str | None) -> None:
        self._page.add_knot(knot)
        if self._recorder:
            self._recorder.reference, self._recorder.mode = reference, self._notices.mode
            self._recorder.add_knot(knot)
