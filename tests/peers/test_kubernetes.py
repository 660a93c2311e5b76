"""The chart, and the bridge under its rights, with a real kube-apiserver, kube-scheduler and etcd."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest

from huygens._config import load_config
from huygens._keys import read_keys
from support.daemons import PROGRAMS, eventually, program, synced

MANIFESTS = Path(__file__).parents[2] / "daemon/deploy/kubernetes"
CHART = MANIFESTS.with_name("helm")
SOURCE = "conda-forge: kubernetes-server, kubernetes-client, etcd"
USERS = {"admin": "admin,1,system:masters", "bridge": "system:serviceaccount:huygens:huygens-bridge,2"}
TAINT = "status-taint.cluster-autoscaler.kubernetes.io/huygens-unhealthy"
# As on GKE, a pod of these classes is admitted only where a quota covers it.
CRITICAL = {
    "scopeName": "PriorityClass",
    "operator": "In",
    "values": ["system-node-critical", "system-cluster-critical"],
}
ADMISSION = {
    "apiVersion": "apiserver.config.k8s.io/v1",
    "kind": "AdmissionConfiguration",
    "plugins": [
        {
            "name": "ResourceQuota",
            "configuration": {
                "apiVersion": "apiserver.config.k8s.io/v1",
                "kind": "ResourceQuotaConfiguration",
                "limitedResources": [{"resource": "pods", "matchScopes": [CRITICAL]}],
            },
        }
    ],
}


def custom_resource(kind):
    """In place of the Prometheus Operator's definition. It checks no field."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


class Cluster:
    """There is no kubelet and no controller manager, so nothing but the bridge marks a node."""

    def __init__(self, namespaces, fleet):
        namespaces.add("cluster")
        self._prefix, self._fleet, self._folder = namespaces.prefix("cluster"), fleet, fleet.folder
        (self._folder / "tokens").write_text(
            "".join(f"{name}-token,{user}\n" for name, user in USERS.items())
        )
        for name in USERS:
            server = {
                "server": "https://127.0.0.1:6443",
                "certificate-authority": "certs/apiserver.crt",
                "tls-server-name": "kubernetes",
            }
            config = {
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": name, "user": {"token": f"{name}-token"}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
            }
            (self._folder / name).write_text(json.dumps(config | {"current-context": "test"}))
        (self._folder / "admission").write_text(json.dumps(ADMISSION))
        self.start(program("etcd", SOURCE), "--unsafe-no-fsync", "--data-dir=etcd")
        self.start(
            program("kube-apiserver", SOURCE),
            "--etcd-servers=http://127.0.0.1:2379",
            "--advertise-address=198.18.0.100",
            "--service-cluster-ip-range=198.19.0.0/24",
            "--cert-dir=certs",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--admission-control-config-file=admission",
            "--service-account-issuer=test",
            "--service-account-key-file=certs/apiserver.key",
            "--service-account-signing-key-file=certs/apiserver.key",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        )
        eventually(lambda: self.kubectl("get --raw /readyz", check=False) == "ok", 120)
        self.start(
            program("kube-scheduler", SOURCE), "--kubeconfig=admin", "--leader-elect=false", "--secure-port=0"
        )
        self.kubectl("create namespace huygens")

    def install(self, *values):
        helm = program("helm", "conda-forge: kubernetes-helm"), "--kubeconfig=admin", "--namespace=huygens"
        flags = [f"--set={each}" for each in ("image.repository=localhost/huygens", *values)]
        done = subprocess.run(
            [*self._prefix, *helm, "upgrade", "--install", "huygens", CHART, *flags],
            cwd=self._folder,
            env=os.environ | {"HOME": str(self._folder)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr

    def settings(self):
        """The configuration and the key that a pod would see."""
        key = self.kubectl("get -n huygens secret/huygens-key -o jsonpath={.data.key}")
        (self._folder / "chart.key").write_bytes(base64.b64decode(key))
        config = json.loads(self.kubectl("get -n huygens configmap/huygens -o json"))["data"]["huygens.toml"]
        (self._folder / "chart.toml").write_text(config)
        return load_config(self._folder / "chart.toml"), read_keys(self._folder / "chart.key")

    def start(self, *command):
        log = self._folder / f"{len(list(self._folder.glob('*.log')))}.log"
        with log.open("w") as file:
            process = self._fleet.spawn([*self._prefix, *command], cwd=self._folder, stdout=file, stderr=file)
        process.log = log.read_text
        return process

    def bridge(self, daemon, *flags):
        usual = "bridge", "kubernetes", "--kubeconfig=bridge", "--namespace=huygens", "--max-nodes=2"
        return self.start(PROGRAMS / "huygens", "--run-dir", daemon.run_dir, *usual, *flags)

    def kubectl(self, arguments, document=None, *, check=True):
        command = [
            *self._prefix,
            program("kubectl", SOURCE),
            "--kubeconfig=admin",
            "--cache-dir=cache",
            *arguments.split(),
        ]
        done = subprocess.run(
            command, cwd=self._folder, input=json.dumps(document), capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def admits(self, workload, namespace):
        template = json.loads(self.kubectl(f"get {workload} -n huygens -o json"))["spec"]["template"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]}
        return bool(self.kubectl(f"create -n {namespace} --dry-run=server -f -", pod, check=False))

    def add_node(self, name, cpu):
        resources = {"cpu": cpu, "memory": "8Gi", "pods": "10"}
        status = {
            "allocatable": resources,
            "capacity": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        }
        self.kubectl(
            "create -f -", {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}
        )

    def place_pod(self, name):
        """Where the scheduler binds a pod that would rather be on h5."""
        preference = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["h5"]}]}
        affinity = {
            "nodeAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": preference}]
            }
        }
        spec = {"containers": [{"name": "main", "image": "none"}], "affinity": affinity}
        self.kubectl(
            "create -f -", {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        )
        return eventually(lambda: self.kubectl(f"get pod {name} -o jsonpath={{.spec.nodeName}}"), 60)

    def marks(self, name):
        node = json.loads(self.kubectl(f"get node {name} -o json"))
        conditions = [
            each.get("reason", each["type"])
            for each in node["status"]["conditions"]
            if each["status"] == "True"
        ]
        taints = [f"{each['key']}={each['value']}" for each in node["spec"].get("taints", [])]
        return {*conditions, *taints, *["cordoned"] * node["spec"].get("unschedulable", False)}


@pytest.mark.timeout(400)
def test_a_lost_node_is_marked_avoided_cleared_and_at_last_scaled_away(namespaces, fleet):
    cluster = Cluster(namespaces, fleet)
    cluster.install("coordinators={h1}")
    _, keys = cluster.settings()
    for kind in ("PodMonitor", "PrometheusRule"):
        cluster.kubectl("create -f -", custom_resource(kind))
    cluster.kubectl("wait --for=condition=Established crd --all")
    cluster.install(
        "coordinators={h1,h2}", "mode=steer", "monitoring.podMonitor=true", "monitoring.rules=true"
    )
    config, kept_keys = cluster.settings()
    assert (len(config.coordinators), config.mode, kept_keys) == (2, "steer", keys)
    assert "SYS_TIME" in cluster.kubectl("get -n huygens daemonset -o json")
    assert "HuygensHostDown" in cluster.kubectl(
        "get -n huygens podmonitor/huygens prometheusrule/huygens -o json"
    )
    for workload in ("daemonset/huygens", "deployment/huygens-bridge"):
        assert (cluster.admits(workload, "huygens"), cluster.admits(workload, "default")) == (True, False)
    assert cluster.kubectl(f"apply --dry-run=server -f {MANIFESTS}/training-job.yaml").count("created") == 3
    for number in range(1, 6):
        namespaces.add(name := f"h{number}")
        namespaces.plug(name, f"198.18.0.{number}/24")
        fleet.add(["198.18.0.1", "198.18.0.2"], namespaces.prefix(name))
        cluster.add_node(name, "8")
    cluster.kubectl("taint node h5 theirs=kept:PreferNoSchedule"), cluster.kubectl("cordon h4")
    daemons = synced(fleet.daemons)
    daemons[0].client.drain("h4")

    dry = cluster.bridge(daemons[0], "--taint", "--once")
    assert (dry.wait(60), "would mark h4" in dry.log()) == (0, True), dry.log()
    assert cluster.marks("h4") == {"Ready", "cordoned"}
    assert cluster.kubectl("get leases -n huygens") == ""

    cluster.kubectl("taint node h3 h4 huygens/unhealthy=draining:NoSchedule")  # the last release's
    flags = "--taint", "--cordon", "--apply"
    first = cluster.bridge(daemons[4], *flags)
    eventually(lambda: "mark h4" in first.log(), 60)
    standby = cluster.bridge(daemons[2], *flags)
    eventually(lambda: "standing by" in standby.log(), 60)
    assert cluster.marks("h4") == {"Ready", "cordoned", "HostDraining", f"{TAINT}=draining"}
    assert cluster.marks("h3") == {"Ready"}
    cluster.kubectl(f"taint node h4 {TAINT}-")
    eventually(lambda: f"{TAINT}=draining" in cluster.marks("h4"))

    first.kill()
    namespaces.unplug("h5")
    lost = {"Ready", "theirs=kept", "cordoned", "HostDown", f"{TAINT}=down"}
    eventually(lambda: cluster.marks("h5") == lost, 60)
    cluster.kubectl("taint node h5 theirs-")
    assert cluster.place_pod("during") in ("h1", "h2", "h3")
    cluster.kubectl("taint node h5 theirs=new:PreferNoSchedule")

    standby.terminate()
    assert standby.wait(20) == 0
    again = cluster.bridge(daemons[2], *flags)
    eventually(lambda: "hosts are nodes here" in again.log(), 60)
    daemons[0].client.undrain("h4")
    eventually(lambda: cluster.marks("h4") == {"Ready", "cordoned"})
    assert "h5" not in again.log()

    namespaces.replug("h5")
    eventually(lambda: cluster.marks("h5") == {"Ready", "theirs=new"}, 90)
    cluster.kubectl("taint node h5 theirs-")
    assert cluster.place_pod("after") == "h5"

    again.terminate()
    assert again.wait(20) == 0
    cluster.kubectl("delete node h4")
    namespaces.unplug("h4")
    daemons[3].kill()
    last = cluster.bridge(daemons[2], *flags)
    eventually(lambda: "forget h4" in last.log(), 60)
    assert "says 403" not in first.log() + standby.log() + again.log() + last.log()
    view = daemons[2].client.snapshot()
    assert [host.name for host in view.hosts] == ["h1", "h2", "h3", "h5"]
    assert [each for each in view.incidents if "h4" in (each.host, each.peer)] == []
