"""Follows a cluster's Nodes with one list and then a watch, in a thread, so that neither delays the Lease."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from huygens.bridges import tuning
from huygens.bridges.cluster import Cluster, Expired, Object, Throttled
from huygens.bridges.scheduler import NodeState, SchedulerError

_PAGE = 250


class _Entry(NamedTuple):
    version: int
    state: NodeState


def _version(document: Object) -> int:
    return int(document["metadata"]["resourceVersion"])


class NodeCache:
    def __init__(self, cluster: Cluster, summarize: Callable[[Object], NodeState]) -> None:
        self.problem: str | None = None
        self._cluster, self._summarize = cluster, summarize
        self._lock, self._has_tried, self._is_closed = threading.Lock(), threading.Event(), threading.Event()
        self._entries: dict[str, _Entry] = {}
        self._put_since_list: set[str] = set()
        self._has_listed = False
        self._version: int | None = None  # where the next watch starts; None if a list is needed
        threading.Thread(target=self._run, name="node-cache", daemon=True).start()

    def close(self) -> None:
        self._is_closed.set()

    def nodes(self) -> dict[str, NodeState]:
        """Waits only for the first list."""
        self._has_tried.wait()
        if not self._has_listed:
            raise SchedulerError(self.problem)
        with self._lock:
            return {name: entry.state for name, entry in self._entries.items()}

    def put(self, name: str, node: Object | None) -> NodeState | None:
        """The bridge's own reads and writes come here too, and they can be ahead of the watch."""
        entry = _Entry(_version(node), self._summarize(node)) if node else None
        with self._lock:
            self._put_since_list.add(name)
            if not entry:
                self._entries.pop(name, None)
            elif entry.version >= self._entries.get(name, entry).version:
                self._entries[name] = entry
        return entry.state if entry else None

    def _run(self) -> None:
        while not self._is_closed.is_set():
            began, gap_s = time.monotonic(), tuning.MIN_WATCH_GAP_S
            try:
                if self._version is None:
                    self._list()
                self._watch()
            except Expired:
                self._version = None
            except Exception as error:  # if this thread ended, the bridge would miss every later change
                self._note_failure(error)
                began = time.monotonic()
                gap_s = error.wait_s if isinstance(error, Throttled) else tuning.LIST_EVERY_S
            self._is_closed.wait(began + gap_s - time.monotonic())

    def _note_failure(self, error: Exception) -> None:
        cause = (
            str(error) if isinstance(error, SchedulerError) else f"its answer is not valid: {error!r:.200}"
        )
        self.problem = f"changes to Nodes are seen late: {cause}" if self._has_listed else cause
        if not isinstance(error, Throttled):
            self._version = None  # an account that may not watch still gets lists
        self._has_tried.set()

    def _list(self) -> None:
        with self._lock:
            self._put_since_list = set()
        entries: dict[str, _Entry] = {}
        paging: dict[str, str] = {}
        while True:
            page = self._cluster.call(self._cluster.core.list_node, limit=_PAGE, **paging)
            if not page:
                raise SchedulerError(
                    "the API server has no list of nodes: check the address in the kubeconfig"
                )
            for node in page["items"]:
                entries[node["metadata"]["name"]] = _Entry(_version(node), self._summarize(node))
            if not (token := page["metadata"].get("continue")):
                break
            paging = {"_continue": token}
        self._version = _version(page)
        with self._lock:
            for name in self._put_since_list & self._entries.keys():
                if self._entries[name].version > self._version:
                    entries[name] = self._entries[name]
            self._entries = entries
        if not self._has_listed:
            self._has_listed, self.problem = True, None
        self._has_tried.set()

    def _watch(self) -> None:
        for event in self._cluster.watch(self._cluster.core.list_node, str(self._version)):
            node = event["object"]
            if event["type"] != "BOOKMARK":
                self.put(node["metadata"]["name"], None if event["type"] == "DELETED" else node)
            self._version, self.problem = _version(node), None
