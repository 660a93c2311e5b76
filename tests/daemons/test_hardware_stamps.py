"""Hardware timestamps, at the system-call boundary. No real NIC takes part."""

import sys
import time

import pytest

from huygens._units import SECOND, US
from support.daemons import AGREE_NS, eventually, spread_ns, synced, wait_synced
from support.fake_kernel import (
    BASIC,
    EXTENDED,
    FILTER_ALL,
    FILTER_PTP,
    FILTER_PTP_OVER_ETHERNET,
    PRECISE,
    TX_ON,
    TX_ONE_STEP,
)

HARDWARE = {"timestamping": "hardware", "interface": "lo", "clock": {"reference_error": "2us"}}
# Software stamps this late put a host 40 us out, unless its neighbours' are as late.
LATE_NS = 80 * US


def kinds(daemon):
    return {peer.name: peer.timestamping for peer in daemon.client._peers()}


def assert_agree(daemons):
    wait_synced(daemons)
    eventually(lambda: all(time.sleep(0.1) or spread_ns(daemons) < AGREE_NS for _ in range(10)))


def test_nic_clocks_that_count_from_zero_in_utc_and_in_tai_by_each_method(fleet):
    daemons, utc_ns = fleet.on_loopback(3, **HARDWARE), time.time_ns()
    fits = [
        {"clock_ns": 1000, "methods": PRECISE | EXTENDED | BASIC},
        {"clock_ns": utc_ns, "methods": EXTENDED | BASIC, "read_delay_ns": 400, "clock_ppm": -80},
        {
            "clock_ns": utc_ns + 37 * SECOND,
            "methods": BASIC,
            "read_delay_ns": 900,
            "software_late_ns": LATE_NS,
        },
    ]
    nics = [daemon.fake_kernel().fit_nic(**fit) for daemon, fit in zip(daemons, fits, strict=True)]
    assert_agree(synced(daemons))
    assert [nic.method_used for nic in nics] == [PRECISE, EXTENDED, BASIC]
    assert {(nic.transmit_type, nic.receive_filter, nic.settings_made) for nic in nics} == {
        (TX_ON, FILTER_ALL, 1)
    }
    assert {(each.timestamping, *each.problems) for each in (d.client.status() for d in daemons)} == {
        ("hardware",)
    }
    assert 0 < daemons[2].client.delay("h1", "h3", window=2).p50_ns < LATE_NS / 2

    nics[2].clock_ns -= 37 * SECOND  # as when a ptp4l steps it
    time.sleep(2)
    assert_agree(daemons)
    assert daemons[2].client.delay("h3", "h1", window=5).min_ns > -AGREE_NS


def test_a_slow_read_of_the_nics_clock_is_counted_in_the_bound(fleet):
    daemons = fleet.on_loopback(2, **HARDWARE)
    daemons[0].fake_kernel().fit_nic()
    daemons[1].fake_kernel().fit_nic(methods=BASIC, read_delay_ns=400 * US)
    synced(daemons)
    time.sleep(2)
    assert spread_ns(daemons) == pytest.approx(200 * US, rel=0.1)
    assert spread_ns(daemons) < sum(daemon.client.now().bound_ns for daemon in daemons)
    assert not daemons[1].problems()


def test_nics_that_hold_one_stamp_at_a_time_behind_a_socket_for_both_ip_versions(fleet, namespaces):
    namespaces.add("host")
    prefix = namespaces.prefix("host")
    daemons = [
        fleet.add(["127.0.0.1:4891"], prefix, listen=f"[::]:{port}", metrics={"listen": ""}, **HARDWARE)
        for port in (4891, 4892, 4893)
    ]
    nics = [daemon.fake_kernel().fit_nic(one_at_a_time=True) for daemon in daemons]
    nics[2].software_late_ns = LATE_NS
    assert_agree(synced(daemons))
    assert kinds(daemons[2]) == {"h1": "hardware", "h2": "hardware"}
    path = daemons[0].client.delay("h3", "h1", window=2)
    assert (path.loss, path.samples > 100, nics[2].stamps_skipped < 30) == (0, True, True)


def test_a_mesh_of_both_kinds_and_auto_says_what_it_found(fleet):
    daemons = fleet.on_loopback(4, timestamping="auto", clock={"reference_error": "2us"})
    fits = [{}, {}, {"present": False}, {"receive_filters": 1 << FILTER_PTP_OVER_ETHERNET}]
    nics = [
        d.fake_kernel().fit_nic(software_late_ns=LATE_NS, **fit) for d, fit in zip(daemons, fits, strict=True)
    ]
    assert_agree(synced(daemons))
    assert kinds(daemons[0]) == {"h2": "hardware", "h3": "software", "h4": "software"}
    causes = "the links to h3, h4 use software", "h3, h4", "lo has no hardware timestamps", "nor PTP over UDP"
    for daemon, cause in zip(daemons, causes, strict=True):
        status = daemon.client.status()
        assert (status.timestamping, status.problems, cause in status.notes[0]) == ("software", [], True)
        eventually(lambda daemon=daemon, cause=cause: cause in daemon.log())
    assert nics[3].settings_made == 0


def ptp_only(fleet, namespaces, count):
    """Each on an address of its own, since all need one port."""
    namespaces.add("host")
    daemons = [
        fleet.add(
            ["127.0.0.1"],
            namespaces.prefix("host"),
            listen=f"127.0.0.{n + 1}:4890",
            metrics={"listen": ""},
            **HARDWARE,
        )
        for n in range(count)
    ]
    return daemons, [daemon.fake_kernel().fit_nic(receive_filters=1 << FILTER_PTP | 1) for daemon in daemons]


def test_nics_that_stamp_only_ptp_frames(fleet, namespaces):
    daemons, nics = ptp_only(fleet, namespaces, 3)
    nics[1].software_late_ns, nics[1].one_at_a_time = LATE_NS, True
    nics[0].software_late_ns = nics[2].software_late_ns = 2 * LATE_NS
    nics[2].receive_filters |= 1 << FILTER_ALL
    synced(daemons)
    time.sleep(3)
    assert kinds(daemons[0]) == {"h2": "hardware", "h3": "software"}
    assert [daemon.problems() for daemon in daemons] == [""] * 3
    assert [nic.receive_filter for nic in nics] == [FILTER_PTP, FILTER_PTP, FILTER_ALL]
    daemons.pop().stop()
    assert_agree(daemons)
    assert daemons[0].client.delay("h2", "h1", window=2).loss == 0


@pytest.mark.parametrize("some", ["", "numgen random mod 10 < 2"])
def test_a_firewall_that_drops_ptp_means_software_stamps_and_no_verdict(fleet, namespaces, some):
    daemons, _ = ptp_only(fleet, namespaces, 3)
    namespaces.run("host", "nft add table inet wall")
    namespaces.run("host", "nft add chain inet wall input { type filter hook input priority 0 ; }")
    namespaces.run("host", f"nft add rule inet wall input ip daddr 127.0.0.3 udp dport 319 {some} drop")
    synced(daemons)
    eventually(lambda: "probes in PTP frames from h1, h2 were lost" in daemons[2].problems(), 30)
    eventually(lambda: kinds(daemons[0]) == {"h2": "hardware", "h3": "software"})
    time.sleep(8)
    assert_agree(daemons)
    assert daemons[0].cli("watch", "--since", "1h", "--timeout", "0", "--json").stdout == ""


def test_ptps_port_is_not_taken_from_a_program_that_has_it(fleet, namespaces):
    (daemon,), (nic,) = ptp_only(fleet, namespaces, 1)
    hold = "import socket as s, time; u = s.socket(type=2); u.setsockopt(1, 2, 1); u.bind(('', 319))"
    fleet.spawn([*daemon.prefix, sys.executable, "-c", f"{hold}; time.sleep(30)"])
    eventually(lambda: ":319" in namespaces.run("host", "ss -uln"))
    assert (daemon.start().process.wait(20), nic.settings_made) == (2, 0)
    assert "UDP port 319 cannot be opened: stop the program that has it" in daemon.log()


def test_a_driver_without_software_transmit_stamps_is_served_by_the_nics(fleet):
    daemons = fleet.on_loopback(2, **HARDWARE)
    for daemon in daemons:
        daemon.fake_kernel().fit_nic(no_software_transmit=True)
    assert_agree(synced(daemons))
    time.sleep(3)
    assert [(kinds(daemon).popitem()[1], daemon.problems()) for daemon in daemons] == [("hardware", "")] * 2


def test_another_programs_setting_is_only_ever_widened(fleet):
    daemons = fleet.on_loopback(2, **HARDWARE)
    ptp = daemons[0].fake_kernel().fit_nic(transmit_type=TX_ONE_STEP, receive_filter=FILTER_PTP)
    ready = (
        daemons[1].fake_kernel().fit_nic(transmit_type=TX_ON, receive_filter=FILTER_ALL, setting_denied=True)
    )
    synced(daemons)
    assert (ptp.transmit_type, ptp.receive_filter, ready.settings_made) == (TX_ONE_STEP, FILTER_ALL, 0)
    ptp.receive_filter = FILTER_PTP  # as a ptp4l does when it starts
    eventually(lambda: ptp.receive_filter == FILTER_ALL)
    eventually(lambda: kinds(daemons[0]) == {"h2": "hardware"} and not daemons[0].problems())
    assert (daemons[0].stop(), ptp.transmit_type, ptp.receive_filter) == (0, TX_ONE_STEP, FILTER_ALL)


@pytest.mark.parametrize(
    ("fault", "lacking"), [("transmit_dead", "transmit"), ("other_interface", "receive")]
)
def test_stamps_that_stop_or_are_another_nics_mean_software_ones_and_it_says_so(fleet, fault, lacking):
    daemons = fleet.on_loopback(2, **HARDWARE)
    nics = [daemon.fake_kernel().fit_nic() for daemon in daemons]
    synced(daemons)
    setattr(nics[1], fault, 1)
    eventually(lambda: f"no hardware {lacking} timestamps come on the links to h1" in daemons[1].log())
    eventually(lambda: [daemon.client.status().timestamping for daemon in daemons] == ["software"] * 2)
    time.sleep(3)
    assert_agree(daemons)
    assert daemons[1].metric("huygens_info", timestamping="software") == 1
    assert [daemon.metric("huygens_probes_lost_total") for daemon in daemons] == [0, 0]


def test_hardware_that_cannot_be_had_stops_the_start(fleet):
    cases = {
        "lo has no hardware timestamps": {"present": False},
        "needs CAP_NET_ADMIN": {"setting_denied": True},
        "/dev/ptp77, cannot be read": {"methods": 0},
        "there is no interface absent0": {},
    }
    daemons = fleet.on_loopback(len(cases), **HARDWARE)
    daemons[-1].settings["interface"] = ["lo", "absent0"]
    for daemon, (words, fit) in zip(daemons, cases.items(), strict=True):
        daemon.fake_kernel().fit_nic(**fit)
        assert (daemon.start().process.wait(20), words in daemon.log()) == (2, True), daemon.log()


def test_software_is_the_default_and_leaves_the_nic_alone(fleet):
    (daemon,) = fleet.on_loopback(1)
    nic = daemon.fake_kernel().fit_nic()
    assert (synced([daemon])[0].client.status().timestamping, nic.settings_made) == ("software", 0)
