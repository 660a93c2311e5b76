"""Counts dropped datagrams, and remembers just enough to tell an operator about them."""

from huygens._units import SECOND
from huygens.core.protocol.wire import VERSION, Reject
from huygens.core.recent import remember

_RECENT_NS = 10 * SECOND
_MAX_SOURCES = 4
_EXPLANATIONS = {
    Reject.UNKNOWN_KEY: "{source} uses key {detail}, which this host lacks: give both the same key file",
    Reject.UNKNOWN_VERSION: f"{{source}} speaks protocol version {{detail}} and this host version {VERSION}: "
    "upgrade the older one",
}


class Rejections:
    def __init__(self) -> None:
        self.counts = dict.fromkeys(Reject, 0)
        self._sources: dict[tuple[Reject, str], tuple[str, int]] = {}

    def add(self, reason: Reject, count: int = 1) -> None:
        self.counts[reason] += count

    def add_from(self, now_ns: int, source: str, reason: Reject, detail: str) -> None:
        self.counts[reason] += 1
        if reason in _EXPLANATIONS:
            remember(self._sources, (reason, source), (detail, now_ns), _MAX_SOURCES)

    def problems(self, now_ns: int) -> list[str]:
        return sorted(
            _EXPLANATIONS[reason].format(source=source, detail=detail)
            for (reason, source), (detail, when_ns) in self._sources.items()
            if now_ns - when_ns < _RECENT_NS
        )
