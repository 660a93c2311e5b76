"""The UTC bound, from what vouches for the references."""

import json
import socket
import struct
import time

from huygens._units import DAY, MINUTE, MS, SECOND
from support.daemons import eventually, synced, wait_synced
from support.fake_kernel import STA_INS, STA_UNSYNC


def test_a_references_kernel_cannot_vouch_for_it_but_can_withdraw_a_stated_error(fleet):
    reference, host = fleet.on_loopback(2, coordinators=1)
    timex = reference.drifting_kernel(11, 2 * MS).plan.timex
    timex.status, timex.maxerror = 0, 0  # as phc2sys and systemd-timesyncd leave it
    synced([reference, host])
    assert host.client.now().utc_bound_ns is None
    findings = json.loads(reference.cli("doctor", "--json").stdout)["findings"]
    (finding,) = (each for each in findings if each["check"] == "reference")
    assert (finding["level"], finding["mend"].endswith("set `reference_error`")) == ("problem", True)
    assert "nobody vouches" in finding["detail"]

    reference.settings["clock"] = {"reference_error": "3ms"}
    reference.reload()
    assert 3 * MS < eventually(lambda: host.client.now().utc_bound_ns) < 4 * MS
    assert "`reference_error` vouches for this reference's clock" in reference.client.status().notes
    assert not reference.problems()
    timex.status = STA_UNSYNC
    eventually(lambda: "`reference_error` does not hold" in reference.problems())
    eventually(lambda: host.client.now().utc_bound_ns is None)


def test_an_announced_leap_second_is_in_the_bound_before_it_happens_and_chronyd_is_told(fleet):
    reference, host = fleet.on_loopback(2, coordinators=1, clock={"reference_error": "2us"})
    offset_ns = -time.time_ns() % DAY - 10 * MINUTE - 14 * SECOND
    reference.drifting_kernel(11, offset_ns).plan.timex.status = STA_INS
    host.drifting_kernel(-5, offset_ns)
    host.settings["clock"] = {"mode": "chrony", "chrony_socket": str(host.folder / "feed")}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as chronyd:
        chronyd.bind(str(host.folder / "feed-100ms"))
        chronyd.settimeout(20)
        synced([reference, host])
        assert eventually(lambda: host.client.now().utc_bound_ns) < MS
        eventually(lambda: chronyd.recv(64) and SECOND < host.client.now().utc_bound_ns < SECOND + MS)
        for _ in range(12):  # more than its queue holds, so the last are from after the bound widened
            *_, offset_s, _, leap, _, _ = struct.unpack("@lldiiii", chronyd.recv(64))
            assert (leap, abs(offset_s) < 0.01) == (1, True)


def test_a_reference_that_jumps_is_named_and_a_jump_of_mesh_time_is_logged(fleet):
    daemons = first, second, host = fleet.on_loopback(3, references=["h1", "h2"])
    long_ago_ns = 9000 * DAY  # a mesh that is founded then moves to a real date without waiting
    kernels = [each.drifting_kernel(0, -long_ago_ns) for each in (first, second)]
    timescale = synced(daemons)[2].client.now().timescale
    at_ns = time.time_ns() + 100 * MS
    for kernel in kernels:
        kernel.change(step_ns=long_ago_ns, at_ns=at_ns)
    eventually(lambda: host.client.now().timescale != timescale)
    eventually(lambda: "WARNING mesh time jumped by +216000 h, from timescale" in host.log())
    timescale = wait_synced(daemons)[2].client.now().timescale
    eventually(lambda: host.client.status().reference == "h1")
    time.sleep(7)  # the log names only a reference that lasts

    kernels[0].change(step_ns=10 * SECOND)
    eventually(lambda: "reference h1 is 10.0 s from reference h2" in host.problems())
    assert "h2  (ignored: h1)" in host.cli("status").stdout
    assert host.metric("huygens_reference_ignored", reference="h1") == 1
    assert host.metric("huygens_reference_followed", reference="h2") == 1
    assert abs(host.metric("huygens_reference_offset_seconds")) < 1e-3
    eventually(lambda: "WARNING mesh time now follows reference h2, and no longer h1" in host.log())
    assert host.client.now().timescale == timescale
