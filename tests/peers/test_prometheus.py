"""The shipped rules and dashboard, with a real Prometheus."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

import pytest

from support.daemons import eventually, program, synced

SHIPPED = Path(__file__).parents[2] / "daemon/deploy/monitoring"
FETCH = """
import sys, urllib.request as web
print(web.build_opener(web.ProxyHandler({})).open(sys.argv[1], timeout=5).read().decode())
"""


def path(name, src, dst, network="default"):
    return f'huygens_probes_{name}_total{{src="{src}", dst="{dst}", network="{network}"}}'


def state(name):
    return f'huygens_sync_state{{state="{name}"}}'


def incident(kind, instance="b"):
    return f'huygens_incident{{kind="{kind}", host="c", instance="{instance}"}}'


def network_down(network, instance="b"):
    return f'huygens_incident{{kind="network_down", network="{network}", instance="{instance}"}}'


# Twenty minutes, at a value every 15 s.
ON, OFF, FLOWING = "1x80", "0x80", "0+2250x80"
WELL = {
    **dict.fromkeys(
        ["up{}", state("synced"), "huygens_probe_thread_up{}", "huygens_clock_disciplined{}"], ON
    ),
    **dict.fromkeys(
        [state("unsynced"), "huygens_problems{}", path("lost", "a", "b"), path("lost", "a", "c")], OFF
    ),
    "huygens_incidents_current{}": ON,
    **dict.fromkeys([path("received", "a", "b"), path("received", "a", "c")], FLOWING),
    **{f"huygens_clock_{name}_seconds{{}}": "0.001x80" for name in ("offset", "bound", "utc_bound")},
}
SILENT = {path("received", "a", "b"): OFF, path("lost", "a", "b"): FLOWING}
C_IS_SILENT = {path("received", "c", "b"): OFF, path("lost", "c", "b"): FLOWING}
RAIL_IS_SILENT = {path("received", src, "b", "rail0"): OFF for src in "ac"}
RAIL_IS_SILENT |= {path("lost", src, "b", "rail0"): FLOWING for src in "ac"}  # c has no other network
D_IS_CURRENT = {'huygens_incidents_current{instance="d"}': ON}
CASES = [
    (None, {}),
    (None, {state("synced"): "1x76 0x3"}),  # a restart
    (None, {path("lost", "a", "b"): "0x58 700x21"}),  # ten seconds of a link's loss, long ago
    (
        None,
        {path("lost", "a", "b"): "0x73 9x6"}
        | {path("received", "a", dst): "0+2250x74 166500x5" for dst in "bc"},
    ),  # a stop
    ("HuygensDown", {"up{}": OFF}),
    ("HuygensHostCutOff", SILENT | {path("received", "a", "c"): OFF, path("lost", "a", "c"): FLOWING}),
    ("HuygensPathLoss", SILENT),
    ("HuygensPathLoss", {path("lost", "a", "b"): "0+50x80"}),
    ("HuygensUnsynced", {state("synced"): OFF, state("unsynced"): ON, "huygens_clock_disciplined{}": OFF}),
    ("HuygensNotSynced", {state("synced"): OFF}),
    ("HuygensProbeThreadStopped", {"huygens_probe_thread_up{}": OFF}),
    ("HuygensClockNotDisciplined", {"huygens_clock_disciplined{}": OFF}),
    ("HuygensSystemClockOff", {"huygens_clock_offset_seconds{}": "-0.2x80"}),
    ("HuygensReferenceIgnored", {'huygens_reference_ignored{reference="a"}': ON}),
    ("HuygensAwayFromReference", {"huygens_reference_offset_seconds{}": "-0.002x80"}),
    ("HuygensUtcUnknown", {"huygens_clock_utc_bound_seconds{}": "_x80"}),
    (None, {incident("agent_lost"): ON, incident("host_suspect"): ON, incident("partition"): ON}),
    ("HuygensHostDown", {incident("host_down"): ON, incident("host_down", "d"): ON}),
    ("HuygensHostLeft", C_IS_SILENT | D_IS_CURRENT | {incident("host_left", each): ON for each in "bd"}),
    (None, C_IS_SILENT | {incident("agent_stopped"): ON}),
    ("HuygensHostCutOff", C_IS_SILENT | {incident("host_left", "d"): ON}),  # d's view is stale
    ("HuygensHostCongested", {incident("host_congested"): ON}),
    (None, {incident("host_congested"): "_x60 1x19"}),
    (
        "HuygensNetworkDown",
        RAIL_IS_SILENT | D_IS_CURRENT | {network_down("rail0", each): ON for each in "bd"},
    ),
    (
        None,
        {network_down("default"): "1x63 stale"}
        | {path("lost", "a", "b"): "0+2250x63 141750x16", path("received", "a", "b"): "0x63 2250+2250x16"},
    ),  # the network came back four minutes ago
    ("HuygensHostDegraded", {incident("host_degraded"): ON}),
    ("HuygensPartition", {incident("partition"): ON, incident("partition", "d"): ON}),
    ("HuygensNoJudge", {"huygens_incidents_current{}": OFF, incident("host_down"): ON}),
    ("HuygensProblems", {"huygens_problems{}": ON}),
]


def promtool(*arguments):
    done = subprocess.run(
        [program("promtool", "Debian: prometheus"), *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_rule_fires_for_its_fault_and_for_no_other(tmp_path):
    def case(alert, changes):
        series = [
            {
                "series": name.replace("{", '{job="huygens", ' + 'instance="b", ' * ("instance" not in name)),
                "values": values,
            }
            for name, values in (WELL | changes).items()
        ]
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        query = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "20m",
            "exp_samples": firing,
        }
        return {"name": str(changes), "interval": "15s", "input_series": series, "promql_expr_test": [query]}

    tests = {
        "rule_files": [str(SHIPPED / "alerts.yml")],
        "evaluation_interval": "15s",
        "tests": [case(*each) for each in CASES],
    }
    (tmp_path / "tests.yml").write_text(json.dumps(tests))
    promtool("check", "config", SHIPPED / "prometheus.yml")
    promtool("test", "rules", tmp_path / "tests.yml")
    assert set(re.findall(r"alert: (\w+)", (SHIPPED / "alerts.yml").read_text())) == {
        name for name, _ in CASES if name
    }


def test_the_manual_gives_each_alerts_severity():
    rules = re.findall(r"alert: (\w+).*?severity: (\w+)", (SHIPPED / "alerts.yml").read_text(), re.S)
    manual = (SHIPPED.parents[2] / "docs/guides/monitoring.md").read_text()
    assert dict(rules) == dict(re.findall(r"`(Huygens\w+)` \| (\w+)", manual))


@pytest.mark.timeout(240)
def test_a_scraped_mesh_fills_the_dashboard_and_a_cut_host_fires_its_alert(fleet, namespaces):
    prometheus, settings = (
        program("prometheus", "Debian: prometheus"),
        {"metrics": {"listen": ":9890"}, "clock": {"reference_error": "2us"}},
    )
    for number, name in enumerate(("h1", "h2", "h3", "h4", "monitor"), 1):
        namespaces.add(name)
        namespaces.plug(name, f"198.18.0.{number}/24")
    daemons = [
        fleet.add(["198.18.0.1", "198.18.0.2"], namespaces.prefix(f"h{n}"), **settings) for n in (1, 2, 3, 4)
    ]
    shipped = (
        (SHIPPED / "prometheus.yml")
        .read_text()
        .replace("15s", "1s")
        .replace("alerts.yml", str(SHIPPED / "alerts.yml"))
    )
    targets = json.dumps([f"198.18.0.{number}:9890" for number in (1, 2, 3, 4)])
    (fleet.folder / "prometheus.yml").write_text(re.sub(r"targets: .*", f"targets: {targets}", shipped))
    flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:9090",
    ]
    fleet.spawn(
        [*namespaces.prefix("monitor"), prometheus, *flags], cwd=fleet.folder, stderr=subprocess.DEVNULL
    )
    synced(daemons)

    def query(expression):
        url = "http://127.0.0.1:9090/api/v1/query?" + urlencode({"query": expression})
        done = subprocess.run(
            [*namespaces.prefix("monitor"), sys.executable, "-c", FETCH, url], capture_output=True
        )
        results = json.loads(done.stdout)["data"]["result"] if done.stdout else []
        return [each["metric"] for each in results if each["value"][1] != "NaN"]

    dashboard = json.loads((SHIPPED / "dashboard.json").read_text())
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    expressions += [
        re.fullmatch(r"label_values\((.*), \w+\)", each["query"])[1]
        for each in dashboard["templating"]["list"][1:]
    ]
    assert len(expressions) > 20
    daemons[0].client.drain("h3")  # so that there is an incident to draw
    for expression in expressions:
        filled = (
            expression.replace("$job", "huygens").replace("$instance", ".*").replace("$__rate_interval", "1m")
        )
        eventually(lambda filled=filled: query(filled) or print(filled), 30)
    for name in set(re.findall(r"huygens_\w+", (SHIPPED / "alerts.yml").read_text())) - {
        "huygens_clock_disciplined"
    }:
        assert query(name), name
    assert query('ALERTS{alertstate="firing"}') == []

    namespaces.run("switch", "ip link set h4-0 nomaster")
    eventually(
        lambda: time.sleep(2) or query('ALERTS{alertname="HuygensHostCutOff", alertstate="firing"}'), 100
    )
    firing = {
        (each["alertname"], each.get("src") or each.get("host") or each["instance"])
        for each in query('ALERTS{alertstate="firing"}')
    }
    assert firing - {("HuygensDown", "198.18.0.4:9890")} == {
        ("HuygensHostCutOff", "h4"),
        ("HuygensHostDown", "h4"),
    }  # both take a minute
