"""Real daemons on separate network stacks, with the default port and only the usual configuration."""

import re
import sys
import time

import pytest

from huygens._units import MS, US
from support import bursts, sites
from support.daemons import AGREE_NS, eventually, spread_ns, synced, wait_synced


def test_hosts_agree_soon_after_they_are_synced(hosts):
    """Each scenario checks that syncing takes under 10 s. Here that time depends on the machine's load."""
    daemons = synced(hosts(5))
    eventually(lambda: spread_ns(daemons) < AGREE_NS, 3)


def test_a_queue_toward_one_host_shows_in_that_direction_only(hosts, namespaces, fleet):
    daemons = synced(hosts(4))
    namespaces.add("noise")
    namespaces.plug("noise", "198.18.0.200/24")
    namespaces.throttle("h3")
    fleet.spawn([*namespaces.prefix("noise"), sys.executable, bursts.__file__, "30", "16e6", "198.18.0.3"])
    time.sleep(13)
    delays = daemons[3].client.delays()
    assert len(delays) == 12
    for each in delays:
        assert (each.p50_ns > MS) if each.dst == "h3" else (0 < each.p50_ns < 50 * US), each
    assert spread_ns(daemons) < AGREE_NS


def test_killing_the_active_coordinator_leaves_everyone_synced_and_time_increasing(hosts):
    leader, *rest = synced(hosts(5))
    time.sleep(2)
    assert {daemon.client.status().coordinator for daemon in rest} == {"h1"}
    last, end = [daemon.client.now() for daemon in rest], time.monotonic() + 10
    leader.kill()
    while time.monotonic() < end:
        time.sleep(0.001)
        times = [daemon.client.now() for daemon in rest]
        for before, now in zip(last, times, strict=True):
            assert (now.state, now.timescale) == ("synced", before.timescale)
            assert now.ns > before.ns
        last = times
    assert {daemon.client.status().coordinator for daemon in rest} == {"h2"}
    assert spread_ns(rest) < AGREE_NS


@pytest.mark.parametrize(
    ("address", "coordinator", "settings"),
    [
        ("fd00:4890::{}/64", "fd00:4890::1", {}),
        ("fe80::{}/64", "[fe80::1%eth0]:4890", {}),
        ("fe80::{}/64", "fe80::1%eth0", {"networks": {"local": "fe80::%eth0/64"}}),
    ],
)
@pytest.mark.thorough(keep=1)
def test_ipv6_only(hosts, address, coordinator, settings):
    daemons = synced(hosts(3, address, [coordinator], **settings))
    assert daemons[0].client.delay("h2", "h3").loss == 0
    eventually(lambda: spread_ns(daemons) < AGREE_NS)


def test_ipv6_switched_off(hosts, namespaces):
    daemons = hosts(3)
    namespaces.run("h2", "sysctl -w net.ipv6.conf.all.disable_ipv6=1")
    daemons[2].fake_kernel().plan.no_ipv6 = True  # as when the kernel is booted without it
    synced(daemons)
    assert daemons[0].client.delay("h2", "h3").samples > 0


def test_a_host_is_answered_from_the_address_at_which_it_was_asked(hosts, namespaces):
    daemons = hosts(3, coordinators=["198.18.0.101"])
    namespaces.run("h1", "ip address add 198.18.0.101/24 dev eth0")
    for other in ("h2", "h3"):
        namespaces.drop(other, "ip saddr 198.18.0.1")
    namespaces.run("h1", "ip route replace table local local 198.18.0.101 dev eth0 src 198.18.0.101")
    synced(daemons)
    assert daemons[1].client.status().hosts == ["h1", "h2", "h3"]
    assert daemons[1].client.delay("h1", "h2").loss == 0


def test_a_coordinator_whose_own_name_is_loopback_is_still_probed(hosts):
    daemons = hosts(3, coordinators=["198.18.0.1"])
    daemons[0].settings["coordinators"] = ["127.0.1.1"]
    synced(daemons)
    assert daemons[2].client.delay("h1", "h3").samples > 0


def test_each_network_is_probed_on_its_own_wire_and_top_shows_its_loss(hosts, namespaces):
    daemons = hosts(3, networks={"front": "198.18.0.0/24", "rail0": "fd00:4890::/64"})
    for number in (1, 2, 3):
        namespaces.plug(f"h{number}", f"fd00:4890::{number}/64", bridge=1)
    client = synced(daemons)[0].client
    eventually(lambda: len(client.delays()) == 12)
    namespaces.drop("h3", "iifname eth1")
    eventually(lambda: client.delay("h2", "h3", "rail0", window=2).loss == 1)
    assert client.delay("h2", "h3", "front", window=2).loss == 0
    assert client.delay("h3", "h2", "rail0", window=2).loss == 0
    assert daemons[2].client.now().state == "synced"
    namespaces.run("switch", "ip link set br1 down")
    eventually(lambda: sum(each.loss > 0.3 for each in client.delays()) == 6)
    lines = daemons[0].cli("top").stdout.splitlines()
    assert re.fullmatch(r"Networks: rail0 loses [1-9]\d+\.\d%, front loses 0.0%", lines[1])
    rows = [line for line in lines if re.match(r"h\d .*( +[1-9]\d+\.\d%){2} rail0", line)]
    assert len(rows) == 3, lines


def test_a_link_that_goes_down_means_holdover_and_then_recovery(hosts, namespaces):
    daemons = synced(hosts(3))
    timescale, victim = daemons[0].client.now().timescale, daemons[2]
    namespaces.run("h3", "ip link set eth0 down")
    eventually(lambda: victim.client.now().state == "holdover")
    assert victim.metric("huygens_sync_state", state="holdover") == 1
    assert victim.metric("huygens_links", state="silent") == 2
    assert "nothing is heard from h1, h2" in victim.problems()
    assert victim.client.status().timestamping == "software"
    eventually(lambda: victim.metric("huygens_probes_lost_total") > 0)
    namespaces.run("h3", "ip link set eth0 up")
    wait_synced(daemons)
    assert victim.client.now().timescale == timescale
    eventually(lambda: spread_ns(daemons) < AGREE_NS)


def test_loss_in_one_direction_is_measured_there(hosts, namespaces):
    client = synced(hosts(3))[0].client
    namespaces.drop("h3", "ip saddr 198.18.0.2 numgen inc mod 10 == 0")
    time.sleep(7)
    assert client.delay("h2", "h3", window=5).loss == pytest.approx(0.1, abs=0.02)
    assert client.delay("h3", "h2", window=5).loss == client.delay("h1", "h3", window=5).loss == 0


def test_two_sites_far_apart_are_synced_with_default_settings(namespaces, fleet):
    """`make bench-sites` holds them to tighter figures, on a quiet machine."""
    _, (_, one, other) = both = sites.two_sites(namespaces, fleet, 40 * MS)
    figures = sites.watch(both, seconds=12, settle_s=8)
    assert figures.broken_bounds == 0
    assert figures.from_reference_ns < 5 * MS
    assert figures.within_site_ns < 4 * AGREE_NS
    assert 40 * MS < wait_synced([one])[0].client.now().bound_ns < 50 * MS
    assert one.client.delay(one.name, other.name, window=5).bound_ns < MS
