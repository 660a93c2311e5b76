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


def exported(instance, **labels):
    return (
        "huygens_incident{" + "".join(f'{k}="{v}", ' for k, v in labels.items()) + f'instance="{instance}"}}'
    )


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
LINK = {"network": "default", "direction": "tx"}
HOP = "10.0.1.1 -> 10.0.9.2"


def bad_link(kind):
    """Host d runs the previous release."""
    symptom = {"kind": "path_degraded", "host": "a", "peer": "b", **LINK}
    incidents = [exported("b", kind=kind, hop=HOP, **LINK), exported("d", kind=kind, **LINK)]
    incidents += [exported("b", parent=kind, **symptom), exported("d", **symptom)]
    lossy = {path("lost", "a", "b"): "0+500x80", "huygens_problems{}": ON}
    return dict.fromkeys(incidents, ON) | D_IS_CURRENT | lossy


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
    ("HuygensFabricDown", bad_link("fabric_down")),
    ("HuygensFabricDegraded", bad_link("fabric_degraded")),
    ("HuygensFabricCongested", bad_link("fabric_congested")),
    ("HuygensFabricDown", {exported("b", kind="fabric_down", **LINK): ON}),  # only an older host is scraped
    ("HuygensGroupDown", {exported("b", kind="group_down"): ON, incident("host_down"): ON}),  # likewise
    (
        "HuygensHostDown",
        {exported("b", kind="host_down", host="c", parent="group_down"): "1x69 stale"}
        | {incident("host_down"): "_x70 1x10"},
    ),  # the rest of its rack is back
]


def promtool(*arguments):
    done = subprocess.run(
        [program("promtool", "Debian: prometheus"), *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def scenario(series, **checks):
    def named(name):
        return name.replace("{", '{job="huygens", ' + 'instance="b", ' * ("instance" not in name), 1)

    inputs = [{"series": named(name), "values": values} for name, values in series.items()]
    return {"interval": "15s", "input_series": inputs, **checks}


def run_rules(folder, scenarios):
    tests = {"rule_files": [str(SHIPPED / "alerts.yml")], "evaluation_interval": "15s", "tests": scenarios}
    (folder / "tests.yml").write_text(json.dumps(tests))
    promtool("test", "rules", folder / "tests.yml")


def expect(expression, *labels):
    samples = [{"labels": each, "value": 1} for each in labels]
    return {"expr": expression, "eval_time": "20m", "exp_samples": samples}


def test_each_rule_fires_for_its_fault_and_for_no_other(tmp_path):
    def case(alert, changes):
        firing = [f'{{alertname="{alert}"}}'] if alert else []
        query = expect('count by (alertname) (ALERTS{alertstate="firing"})', *firing)
        return scenario(WELL | changes, name=str(changes), promql_expr_test=[query])

    promtool("check", "config", SHIPPED / "prometheus.yml")
    run_rules(tmp_path, [case(*each) for each in CASES])
    assert set(re.findall(r"alert: (\w+)", (SHIPPED / "alerts.yml").read_text())) == {
        name for name, _ in CASES if name
    }


def lost_rack(*, is_scraped):
    """h0 to h2 of 12 are cut off from the 4th scrape to the 72nd. h10 and h11 run the previous release."""
    during, series = "_x4 1x67 stale", {}
    for number in range(12):
        name, is_inside = f"h{number}", number < 3
        instance, own = f"{name}:9890", {}
        for peer in set(range(12)) - {number}:
            is_cut = is_inside != (peer < 3)
            own[path("lost", f"h{peer}", name)] = "0x3 2250+2250x67 153000x8" if is_cut else OFF
            own[path("received", f"h{peer}", name)] = "0+2250x3 6750x67 9000+2250x8" if is_cut else FLOWING
        own |= {f'huygens_info{{name="{name}"}}': ON, "huygens_problems{}": "0x3 1x67 0x8"}
        own["huygens_incidents_current{}"] = own[state("synced")] = "1x3 0x67 1x8" if is_inside else ON
        own[state("unsynced")] = "0x19 1x51 0x8" if is_inside else OFF
        if is_inside and not is_scraped:
            own = {
                key: "_x80" if "probes" in key else f"{values[0]}x3 stale _x67 {values[0]}x8"
                for key, values in own.items()
            }
        series |= {key.replace("{", f'{{instance="{instance}", '): values for key, values in own.items()}
        series[f'up{{instance="{instance}"}}'] = "1x3 0x67 1x8" if is_inside and not is_scraped else ON
        if is_inside:
            series |= {exported(instance, kind="partition"): "_x3 1x68 stale"} if is_scraped else {}
            continue
        # An older host is scraped first, and later sees the hosts' incidents outlast the group's.
        is_old = number >= 10
        group, parent = ({}, {}) if is_old else ({"group": "rack=r1"}, {"parent": "group_down"})
        series[exported(instance, kind="group_down", **group)] = "_x3 1x68 stale" if is_old else during
        for host in ("h0", "h1", "h2"):
            down = exported(instance, kind="host_down", host=host, **parent)
            series[down] = "_x3 1x69 stale" if is_old else during
    return series


def test_a_rack_that_is_cut_off_fires_one_alert_from_start_to_end(tmp_path):
    ever = 'count by (alertname, group) (max_over_time(ALERTS{alertstate="firing"}[20m]))'
    query = expect(ever, '{alertname="HuygensGroupDown", group="rack=r1"}')
    racks = (lost_rack(is_scraped=each) for each in (False, True))
    run_rules(tmp_path, [scenario(each, promql_expr_test=[query]) for each in racks])


def test_a_fabric_alert_names_the_place_and_the_direction(tmp_path):
    places = {
        f"on link {HOP}": {"hop": HOP, "direction": "tx"},
        f"on link {HOP} and back": {"hop": HOP, "direction": "both"},
        "at switch 10.0.9.2": {"switch": "10.0.9.2"},
        "on some routes of rack={{r1}}, direction rx": {"group": "rack={{r1}}", "direction": "rx"},
        "on some routes": {},
    }
    rule = (
        r'alert: (HuygensFabric\w+).*?kind="(\w+)".*?severity: (\w+).*?}} ([a-z ]+)\n.*?description: "(.*?)"'
    )
    rules = re.findall(rule, (SHIPPED / "alerts.yml").read_text(), re.S)
    assert len(rules) == 3
    series, checks = {"huygens_incidents_current{}": ON}, []
    for alert, kind, severity, verb, advice in rules:
        assert "`huygens fabric`" in advice
        firing = []
        for number, (words, place) in enumerate(places.items()):
            labels = {"kind": kind, "network": f"rail{number}", **place}
            series[exported("b", **labels)] = ON
            texts = {"summary": f"Network rail{number} {verb} {words}", "description": advice}
            labels |= {"job": "huygens", "severity": severity}
            firing.append({"exp_labels": labels, "exp_annotations": texts})
        checks.append({"alertname": alert, "eval_time": "11m", "exp_alerts": firing})
    run_rules(tmp_path, [scenario(series, alert_rule_test=checks)])


def dashboard_expressions():
    dashboard = json.loads((SHIPPED / "dashboard.json").read_text())
    expressions = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    expressions += [
        re.fullmatch(r"label_values\((.*), \w+\)", each["query"])[1]
        for each in dashboard["templating"]["list"][1:]
    ]
    return [
        each.replace("$job", "huygens").replace("$instance", ".*").replace("$__rate_interval", "1m")
        for each in expressions
    ]


def needs_switches(expression):
    return "huygens_fabric_link_" in expression or 'parent!=""' in expression


def test_the_dashboard_shows_a_bad_link(tmp_path):
    series = WELL | bad_link("fabric_degraded")
    for name in ("loss_ratio", "queue_seconds"):
        series[f'huygens_fabric_link_{name}{{network="default", hop="{HOP}"}}'] = ON
    queries = [
        expect(f"sum({each})", "{}")
        for each in dashboard_expressions()
        if needs_switches(each) or "fabric_degraded" in each
    ]
    assert len(queries) == 4
    run_rules(tmp_path, [scenario(series, promql_expr_test=queries)])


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

    expressions = [each for each in dashboard_expressions() if not needs_switches(each)]
    assert len(expressions) > 20
    daemons[0].client.drain("h3")  # so that there is an incident to draw
    for expression in expressions:
        eventually(lambda expression=expression: query(expression) or print(expression), 30)
    for name in set(re.findall(r"(?<!:)huygens_\w+", (SHIPPED / "alerts.yml").read_text())) - {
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
