"""Which hosts may fail together: those that share a label, or without a `rack` label, a first-hop router."""

from collections import defaultdict

RACK = "rack="
ROUTER = "router="


class Groups:
    def __init__(self) -> None:
        self.members: dict[str, set[str]] = defaultdict(set)
        self.label_changes = 0
        self._labels: dict[str, tuple[str, ...]] = {}
        self._routers: dict[str, str] = {}

    def rack_label(self, name: str) -> str | None:
        return next((each for each in self._labels.get(name, ()) if each.startswith(RACK)), None)

    def rack(self, name: str) -> str | None:
        return self.rack_label(name) or self._routers.get(name)

    def of(self, name: str) -> tuple[str, ...]:
        """Its rack comes first."""
        rack, labels = self.rack(name), self._labels.get(name, ())
        return tuple(dict.fromkeys((rack, *labels))) if rack else labels

    def set_labels(self, name: str, labels: tuple[str, ...]) -> None:
        if labels != self._labels.get(name, ()):
            self._leave(name)
            self._labels[name], self.label_changes = labels, self.label_changes + 1
            self._join(name)

    def set_router(self, name: str, address: str) -> None:
        """It is kept while the host is silent, and through a restart of its daemon."""
        if ROUTER + address != self._routers.get(name):
            self._leave(name)
            self._routers[name] = ROUTER + address
            self._join(name)

    def forget(self, name: str) -> None:
        self._leave(name)
        self._labels.pop(name, None)
        self._routers.pop(name, None)

    def _join(self, name: str) -> None:
        for group in self.of(name):
            self.members[group].add(name)

    def _leave(self, name: str) -> None:
        for group in self.of(name):
            self.members[group].discard(name)
            if not self.members[group]:
                del self.members[group]
