"""Real daemons with default settings, through downloads, new addresses, power cuts, data networks and NAT."""

import json
import subprocess
import time

import pytest

from support import queues
from support.daemons import PROGRAMS, eventually, synced, wait_synced
from support.watchers import Watcher, severe, watching


def huygens(daemon, *arguments):
    return subprocess.run(daemon.command(PROGRAMS / "huygens", *arguments), capture_output=True, text=True)


def findings(daemon):
    return json.loads(huygens(daemon, "doctor", "--json").stdout)["findings"]


def open_incidents(daemon):
    return sorted((each.kind, each.host) for each in eventually(daemon.client.snapshot).incidents)


@pytest.mark.thorough
def test_hosts_that_fill_their_links_with_tcp_are_congested_and_a_bad_cable_is_not(hosts, namespaces, fleet):
    daemons, places = hosts(7), {"h4": "rx", "h5": "tx", "h6": "own"}
    namespaces.add_client("h5")
    with watching(daemons) as watcher:
        for name, where in places.items():
            queues.fill_with_tcp(namespaces, fleet, name, f"198.18.0.{name[1]}", where, 16, flows=16)
        found = [watcher.wait_for("host_congested", name)[0] for name in places]
        assert [each.direction for each in found] == ["rx", "tx", "tx"]
        assert daemons[2].client.delay("h3", "h4", window=3).loss > 0.02
        assert huygens(daemons[2], "check", "h4").returncode == 0
        time.sleep(14)
        namespaces.drop("h7", "numgen random mod 100 < 10")
        assert watcher.wait_for("host_degraded", "h7")[0]
    assert [each for each in severe(watcher) if each[0] != "path_degraded"][3:] == [("host_degraded", "h7")]


@pytest.mark.parametrize("address", ["198.18.0.{}/24", "fd00::{}/64"])
@pytest.mark.thorough(keep=1)
def test_a_new_address_is_no_incident(hosts, namespaces, address):
    daemons = hosts(5, address, [address.format(number).partition("/")[0] for number in (1, 2)])
    with watching(daemons) as watcher:
        namespaces.address("h4", "add", address.format(104))
        time.sleep(2)
        namespaces.address("h4", "del", address.format(4))
        time.sleep(2)
        namespaces.address("h5", "add", address.format(105))
        namespaces.address("h5", "del", address.format(5))
        new = [[address.format(number).partition("/")[0]] for number in (104, 105)]
        eventually(lambda: [each.addresses for each in daemons[2].client.snapshot().hosts[3:]] == new)
        wait_synced(daemons)
        time.sleep(3)
        assert daemons[2].client.delay("h4", "h5", window=2).loss == 0
    assert severe(watcher) == []


@pytest.mark.thorough
def test_a_dead_host_stays_down_when_its_address_is_reused_and_a_clone_is_no_recovery(
    hosts, namespaces, fleet
):
    daemons = hosts(5)

    def join(host, address, **settings):
        namespaces.add(host)
        namespaces.plug(host, address)
        return fleet.add(daemons[0].settings["coordinators"], namespaces.prefix(host), **settings).start()

    with watching(daemons[:5]) as watcher:
        namespaces.unplug("h5")
        daemons[4].kill()
        assert watcher.wait_for("host_down", "h5")[0]
        wait_synced([daemons[0], join("h6", "198.18.0.5/24")])
        time.sleep(13)  # past the hold of an incident that is recovering
        assert open_incidents(daemons[2]) == [("host_down", "h5")]
        join("clone", "198.18.0.55/24", name="h5")
        ended, _ = watcher.wait_for("host_down", "h5", "resolved")
    assert ended.resolution == "superseded"
    assert severe(watcher) == [("host_down", "h5"), ("host_restarted", "h5")]


@pytest.mark.thorough
def test_a_host_that_never_returns_from_a_power_cut_is_down(hosts, namespaces):
    daemons = synced(hosts(5))
    state = daemons[0].folder / "state" / "state.json"
    eventually(lambda: state.exists() and len(json.loads(state.read_text())["tcp_open"]) == 5)
    for daemon in daemons:
        daemon.kill()
    namespaces.unplug("h5")
    synced(daemons[:4])
    eventually(lambda: open_incidents(daemons[2]) == [("host_down", "h5")])


@pytest.mark.thorough
def test_a_data_network_is_found_and_watched_but_container_bridges_are_not(hosts, namespaces):
    daemons = hosts(5)
    for number, daemon in enumerate(daemons, 1):
        namespaces.plug(daemon.name, f"10.8.0.{number}/16", bridge=1)
        for bridge, address in (("docker0", "172.17.0.1/16"), ("virbr0", f"192.168.122.{number}/24")):
            namespaces.run(daemon.name, f"ip link add {bridge} up type bridge")
            namespaces.run(daemon.name, f"ip address add {address} dev {bridge}")
    with watching(daemons) as watcher:
        client = daemons[2].client
        eventually(lambda: len(client.delays()) == 40)
        assert {each.network for each in client.delays()} == {"default", "10.8.0.0-16"}
        told = " ".join(each["detail"] for each in findings(daemons[2]) if each["check"] == "networks")
        assert ("10.8.0.0-16" in told, "192.168.122.0-24 is not watched" in told, "172.17" in told) == (
            1,
            1,
            0,
        )
        namespaces.run("h4", "ip address del 10.8.0.4/16 dev eth1")  # on purpose, so no fault
        namespaces.run("h4", "ip link set eth1 down")
        namespaces.run("switch", "ip link set h5-1 down")
        cut, _ = watcher.wait_for("host_degraded", "h5")
        assert (cut.network, cut.causes) == ("10.8.0.0-16", ("unreachable",))
        namespaces.run("switch", "ip link set br1 down")
        dead, _ = watcher.wait_for("network_down", None)
        assert dead.network == "10.8.0.0-16"
        assert huygens(daemons[2], "check").returncode == 2
        wrong = [each for each in findings(daemons[2]) if each["check"] in ("peer", "networks")]
        assert [each["check"] for each in wrong if each["level"] == "problem"] == ["networks"]
        namespaces.unplug("h4")
        assert watcher.wait_for("host_down", "h4")[0]
    assert severe(watcher) == [("host_degraded", "h5"), ("network_down", None), ("host_down", "h4")]


@pytest.mark.thorough
def test_a_data_nic_with_no_carrier_is_degraded_from_the_start_and_after_it_loses_its_address(
    hosts, namespaces
):
    daemons, degraded = hosts(4), [("host_degraded", "h4")]
    for number, daemon in enumerate(daemons, 1):
        namespaces.plug(daemon.name, f"10.8.0.{number}/16", bridge=1)
    namespaces.run("switch", "ip link set h4-1 down")
    synced(daemons)
    eventually(lambda: open_incidents(daemons[2]) == degraded)
    namespaces.run("h4", "ip address del 10.8.0.4/16 dev eth1")  # as a DHCP client does
    time.sleep(1)
    daemons[3].stop()
    daemons[3].start()
    time.sleep(15)  # past the hold of an incident that is recovering
    assert open_incidents(daemons[2]) == degraded


def test_doctor_names_a_shared_subnet_that_the_configuration_leaves_out(hosts, namespaces):
    daemons = hosts(2, networks={"front": "198.18.0.0/24"})
    for number in (1, 2):
        namespaces.plug(f"h{number}", f"10.8.0.{number}/16", bridge=1)
    synced(daemons)
    (warning,) = (
        each for each in findings(daemons[1]) if (each["check"], each["level"]) == ("networks", "warning")
    )
    assert "10.8.0.0-16" in warning["detail"]
    assert {each.network for each in eventually(daemons[1].client.delays)} == {"front"}


@pytest.mark.parametrize("is_public", [True, False], ids=["a public coordinator", "a forwarded port"])
@pytest.mark.thorough(keep=1)
def test_two_sites_behind_nat_sync_and_have_no_incident(namespaces, fleet, is_public):
    """Both sites use the same private addresses."""
    for site in (1, 2):
        namespaces.add_nat(f"nat{site}", f"198.18.0.{200 + site}/24", "192.168.0.254/24", site)
    for number, (site, ip) in enumerate(
        [(0 if is_public else 1, 1), *((s, i) for s in (1, 2) for i in (2, 3, 4))], 1
    ):
        namespaces.add(name := f"h{number}")
        namespaces.plug(name, f"192.168.0.{ip}/24" if site else "198.18.0.1/24", bridge=site)
        if site:
            namespaces.run(name, "ip route add default via 192.168.0.254")
        coordinator = "198.18.0.1" if is_public else "192.168.0.1" if site == 1 else "198.18.0.201"
        fleet.add([coordinator], namespaces.prefix(name))
    if not is_public:
        namespaces.run("nat1", "nft add chain ip nat in { type nat hook prerouting priority -100 ; }")
        namespaces.run("nat1", "nft add rule ip nat in iifname eth0 th dport 4890 dnat to 192.168.0.1")
    daemons = synced(fleet.daemons)
    with Watcher(eventually(lambda: daemons[2].client.snapshot() and daemons[2].client)) as watcher:
        state = daemons[5].folder / "state" / "state.json"
        eventually(
            lambda: {each[0] for each in json.loads(state.read_text())["neighbours"]} == {"h1", "h5", "h7"},
            30,
        )
        assert open_incidents(daemons[2]) == []
        for daemon in (daemons[0], daemons[2], daemons[5]):
            assert " port " not in daemon.problems()
        told = findings(daemons[5])
        assert ["198.18.0.202" in each["detail"] for each in told if each["check"] == "nat"] == [True]
        assert not [
            each for each in told if each["check"] in ("peer", "coordinator") and each["level"] != "ok"
        ]
        namespaces.unplug("h7", 2)
        assert watcher.wait_for("host_down", "h7")[0]
    assert severe(watcher) == [("host_down", "h7")]
