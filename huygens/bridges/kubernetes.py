"""Marks Kubernetes nodes with a condition and, when asked, a taint or a cordon."""

import contextlib
from pathlib import Path

from huygens._incidents import Health
from huygens.bridges.bridge import NodeMark, NodeState, SchedulerError
from huygens.bridges.cluster import Cluster, Object, timestamp
from huygens.bridges.lease import LeaderLease

CONDITION = "HuygensUnhealthy"
TAINT = "huygens/unhealthy"
CORDONED = "huygens/cordoned"  # an annotation, to distinguish our cordon from anybody else's
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_PAGE = 250
_REASONS = {health: f"Host{health.title()}" for health in Health}


def _condition(node: Object) -> Object:
    conditions = node.get("status", {}).get("conditions") or []
    return next((each for each in conditions if each.get("type") == CONDITION), {})


def _is_cordoned_by_us(node: Object) -> bool:
    return CORDONED in (node["metadata"].get("annotations") or {})


class Kubernetes:
    removes_nodes = True

    def __init__(
        self, kubeconfig: Path | None, namespace: str | None, *, taints: bool, cordons: bool
    ) -> None:
        self._cluster, self._taints, self._cordons = Cluster(kubeconfig), taints, cordons
        with contextlib.suppress(OSError):
            namespace = namespace or _POD_NAMESPACE.read_text().strip()
        self._lease = LeaderLease(self._cluster, namespace or "default")
        self._last_read: Object | None = None

    def try_lead(self) -> bool:
        return self._lease.hold()

    def resign(self) -> None:
        self._lease.release()

    def nodes(self) -> dict[str, NodeState]:
        nodes: dict[str, NodeState] = {}
        paging: dict[str, str] = {}
        while page := self._cluster.call(self._cluster.core.list_node, limit=_PAGE, **paging):
            nodes |= {each["metadata"]["name"]: self._summary(each) for each in page["items"]}
            if not (token := page["metadata"].get("continue")):
                return nodes
            paging = {"_continue": token}
        raise SchedulerError("the API server has no list of nodes: check the address in the kubeconfig")

    def node(self, name: str) -> NodeState | None:
        self._last_read = self._cluster.call(self._cluster.core.read_node, name)
        return self._summary(self._last_read) if self._last_read else None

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
        ours = [each.get("value") for each in taints if each["key"] == TAINT]
        wanted = [health.value] if health and self._taints else []
        if ours != wanted:
            patch["taints"] = [each for each in taints if each["key"] != TAINT]
            patch["taints"] += [{"key": TAINT, "value": value, "effect": "NoSchedule"} for value in wanted]
        if health and self._cordons:
            if not spec.get("unschedulable"):
                patch["unschedulable"], metadata["annotations"] = True, {CORDONED: "true"}
        elif _is_cordoned_by_us(node):
            patch["unschedulable"], metadata["annotations"] = None, {CORDONED: None}
        return {"metadata": metadata, "spec": patch} if patch else {}

    def set_mark(self, name: str, mark: NodeMark | None) -> None:
        node, core = self._last_read, self._cluster.core
        assert node
        if patch := self._spec_patch(node, mark.health if mark else None):
            self._cluster.call(core.patch_node, name, patch)
        condition = {
            "type": CONDITION,
            "status": str(bool(mark)),
            "reason": _REASONS[mark.health if mark else Health.HEALTHY],
            "message": mark.why if mark else "Huygens finds no fault",
            "lastHeartbeatTime": timestamp(),
        }
        if condition["status"] != _condition(node).get("status"):
            condition["lastTransitionTime"] = timestamp()
        self._cluster.call(core.patch_node_status, name, {"status": {"conditions": [condition]}})
