"""Counts dropped datagrams, and remembers just enough to tell an operator about them."""

from huygens.core.protocol.tuning import PROTOCOL
from huygens.core.protocol.wire import VERSION, Reject
from huygens.core.recent import remember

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
            remember(self._sources, (reason, source), (detail, now_ns), PROTOCOL.max_rejected_sources)

    def problems(self, now_ns: int) -> list[str]:
        return sorted(
            _EXPLANATIONS[reason].format(source=source, detail=detail)
            for (reason, source), (detail, when_ns) in self._sources.items()
            if now_ns - when_ns < PROTOCOL.rejection_shown_ns
        )
