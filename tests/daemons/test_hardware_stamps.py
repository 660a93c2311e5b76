"""Hardware timestamps, at the system-call boundary. No real NIC takes part."""

import time

import pytest

from huygens._units import SECOND, US
from support.daemons import AGREE_NS, eventually, spread_ns, synced, wait_synced
from support.fake_kernel import BASIC, EXTENDED, FILTER_ALL, FILTER_PTP, PRECISE, TX_ON, TX_ONE_STEP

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
    assert (path.loss, path.samples > 200, nics[2].stamps_skipped < 30) == (0, True, True)


def test_a_mesh_of_both_kinds_and_auto_says_what_it_found(fleet):
    daemons = fleet.on_loopback(4, timestamping="auto", clock={"reference_error": "2us"})
    fits = [{}, {}, {"present": False}, {"receive_filters": 1 << FILTER_PTP, "receive_filter": FILTER_PTP}]
    nics = [
        d.fake_kernel().fit_nic(software_late_ns=LATE_NS, **fit) for d, fit in zip(daemons, fits, strict=True)
    ]
    assert_agree(synced(daemons))
    assert kinds(daemons[0]) == {"h2": "hardware", "h3": "software", "h4": "software"}
    causes = "the links to h3, h4 use software", "h3, h4", "lo has no hardware timestamps", "such as PTP's"
    for daemon, cause in zip(daemons, causes, strict=True):
        status = daemon.client.status()
        assert (status.timestamping, status.problems, cause in status.notes[0]) == ("software", [], True)
        eventually(lambda daemon=daemon, cause=cause: cause in daemon.log())
    assert (nics[3].settings_made, nics[3].receive_filter) == (0, FILTER_PTP)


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
