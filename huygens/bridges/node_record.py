"""Stores the names of the hosts that have been Nodes in a ConfigMap."""

from collections.abc import Set

from huygens.bridges.cluster import Cluster
from huygens.bridges.scheduler import SchedulerError

_NAME = "huygens-bridge"


class ConfigMapRecord:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster, self._api, self._namespace = cluster, cluster.core, namespace

    def read(self) -> set[str]:
        found = self._cluster.call(self._api.read_namespaced_config_map, _NAME, self._namespace) or {}
        return set(found.get("data", {}).get("nodes", "").split())

    def write(self, names: Set[str]) -> None:
        body = {"metadata": {"name": _NAME}, "data": {"nodes": "\n".join(sorted(names))}}
        if self._cluster.call(self._api.replace_namespaced_config_map, _NAME, self._namespace, body):
            return
        if not self._cluster.call(self._api.create_namespaced_config_map, self._namespace, body):
            raise SchedulerError(f"there is no namespace {self._namespace!r}. See --namespace.")
