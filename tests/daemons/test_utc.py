"""The UTC bound, from what vouches for the references."""

import json

from huygens._units import MS
from support.daemons import eventually, synced
from support.fake_kernel import STA_UNSYNC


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
