"""Marks Kubernetes nodes with a condition and, when asked, a taint or a cordon."""

import contextlib
from collections.abc import Set
from pathlib import Path

from huygens._incidents import Health
from huygens.bridges.cluster import Cluster, Object, timestamp
from huygens.bridges.lease import LeaderLease
from huygens.bridges.node_cache import NodeCache
from huygens.bridges.node_record import ConfigMapRecord
from huygens.bridges.scheduler import NodeMark, NodeState

CONDITION = "HuygensUnhealthy"
# The Cluster Autoscaler copies a node's taints into the template for new nodes, unless they have this prefix.
TAINT = "status-taint.cluster-autoscaler.kubernetes.io/huygens-unhealthy"
_OUR_TAINTS = TAINT, "huygens/unhealthy"  # the second is the last release's
CORDONED = "huygens/cordoned"  # an annotation, to distinguish our cordon from anybody else's
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REASONS = {health: f"Host{health.title()}" for health in Health}


def _condition(node: Object) -> Object:
    conditions = node.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each.get("type") == CONDITION), {})


def _is_cordoned_by_us(node: Object) -> bool:
    return CORDONED in (node["metadata"].get("annotations") or {})


class Kubernetes:
    def __init__(
        self, kubeconfig: Path | None, namespace: str | None, *, taints: bool, cordons: bool
    ) -> None:
        self._cluster, self._taints, self._cordons = Cluster(kubeconfig), taints, cordons
        with contextlib.suppress(OSError):
            namespace = namespace or _POD_NAMESPACE.read_text().strip()
        self._lease = LeaderLease(self._cluster, namespace or "default")
        self.record = ConfigMapRecord(self._cluster, namespace or "default")
        self._cache = NodeCache(self._cluster, self._summary)
        self._last_read: Object | None = None

    @property
    def problem(self) -> str | None:
        return self._cache.problem

    def close(self) -> None:
        self._cache.close()

    def try_lead(self) -> bool:
        return self._lease.hold()

    def resign(self) -> None:
        self._lease.release()

    def nodes(self, hosts: Set[str]) -> dict[str, NodeState]:
        return self._cache.nodes()

    def node(self, name: str) -> NodeState | None:
        self._last_read = self._cluster.call(self._cluster.core.read_node, name)
        return self._cache.put(name, self._last_read)

    def _summary(self, node: Object) -> NodeState:
        condition = _condition(node)
        is_set = condition.get("status") == "True"
        health = next(
            (key for key, reason in _REASONS.items() if is_set and reason == condition.get("reason")), None
        )
        is_complete = health and not self._spec_patch(node, health)
        return NodeState(is_set or bool(self._spec_patch(node, None)), health if is_complete else None)

    def _spec_patch(self, node: Object, health: Health | None) -> Object:
        """The changes that the node's taints and cordon need, valid only for the version that was read."""
        spec, patch = node.get("spec", {}), Object()
        metadata: Object = {"resourceVersion": node["metadata"]["resourceVersion"]}
        taints = spec.get("taints") or []
        ours = [(each["key"], each.get("value")) for each in taints if each["key"] in _OUR_TAINTS]
        wanted = [(TAINT, health.value)] if health and self._taints else []
        if ours != wanted:
            patch["taints"] = [each for each in taints if each["key"] not in _OUR_TAINTS]
            patch["taints"] += [{"key": key, "value": value, "effect": "NoSchedule"} for key, value in wanted]
        if health and self._cordons:
            if not spec.get("unschedulable"):
                patch["unschedulable"], metadata["annotations"] = True, {CORDONED: "true"}
        elif _is_cordoned_by_us(node):
            patch["unschedulable"], metadata["annotations"] = None, {CORDONED: None}
        return {"metadata": metadata, "spec": patch} if patch else {}

    def set_mark(self, name: str, mark: NodeMark | None) -> NodeState | None:
        node, core = self._last_read, self._cluster.core
        assert node
        if patch := self._spec_patch(node, mark.health if mark else None):
            self._cache.put(name, self._cluster.call(core.patch_node, name, patch))
        condition = {
            "type": CONDITION,
            "status": str(bool(mark)),
            "reason": _REASONS[mark.health if mark else Health.HEALTHY],
            "message": mark.why if mark else "Huygens finds no fault",
            "lastHeartbeatTime": timestamp(),
        }
        if condition["status"] != _condition(node).get("status"):
            condition["lastTransitionTime"] = timestamp()
        patch = {"status": {"conditions": [condition]}}
        return self._cache.put(name, self._cluster.call(core.patch_node_status, name, patch))
