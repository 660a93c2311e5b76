"""Elects the one bridge that acts, with a Kubernetes Lease. Each measures its expiry on its own clock."""

import secrets
import socket
import time

from huygens.bridges import tuning
from huygens.bridges.cluster import Cluster, Conflict, Object, timestamp
from huygens.bridges.scheduler import SchedulerError

NAME = "huygens-bridge"


class LeaderLease:
    def __init__(self, cluster: Cluster, namespace: str) -> None:
        self._cluster, self._api, self._namespace = cluster, cluster.coordination, namespace
        self._identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held: Object | None = None
        self._renewed = 0.0
        self._seen: tuple[str, float] = "", 0.0  # another holder's last renewal, and when it was first seen

    def hold(self) -> bool:
        now = time.monotonic()
        if self._held and now - self._renewed < tuning.LEASE_RENEW_AFTER_S:
            return True
        self._held = None
        lease = self._cluster.call(self._api.read_namespaced_lease, NAME, self._namespace)
        if lease and lease.get("spec", {}).get("holderIdentity") not in (None, "", self._identity):
            if self._seen[0] != lease["metadata"]["resourceVersion"]:
                self._seen = lease["metadata"]["resourceVersion"], time.monotonic()
            if now - self._seen[1] < (lease["spec"].get("leaseDurationSeconds") or tuning.LEASE_DURATION_S):
                return False
        self._held, self._renewed = self._write(lease, self._identity), now
        return self._held is not None

    def release(self) -> None:
        held, self._held = self._held, None
        if held:
            self._write(held, "")

    def _write(self, lease: Object | None, holder: str) -> Object | None:
        """None if another bridge wrote it first."""
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": tuning.LEASE_DURATION_S,
            "renewTime": timestamp(),
        }
        try:
            if lease:
                return self._cluster.call(
                    self._api.replace_namespaced_lease, NAME, self._namespace, lease | {"spec": spec}
                )
            body = {"metadata": {"name": NAME}, "spec": spec}
            made = self._cluster.call(self._api.create_namespaced_lease, self._namespace, body)
        except Conflict:
            return None
        if not made:
            raise SchedulerError(f"there is no namespace {self._namespace!r} for the Lease. See --namespace.")
        return made
