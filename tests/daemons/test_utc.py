"""The UTC bound, from what the references' kernels say."""

import time

from huygens._units import DAY, MINUTE, MS, SECOND
from support.daemons import eventually, synced
from support.fake_kernel import STA_INS, STA_UNSYNC


def test_a_references_kernel_carries_its_error_to_the_fleet(fleet):
    reference, host = fleet.on_loopback(2, coordinators=1)
    timex = reference.drifting_kernel(11, 2 * MS).plan.timex
    timex.status, timex.maxerror = 0, 3000
    synced([reference, host])
    assert 3 * MS + host.client.now().bound_ns / 2 < host.client.now().utc_bound_ns < 4 * MS
    assert not host.problems()
    timex.status = STA_UNSYNC
    eventually(lambda: host.client.now().utc_bound_ns is None)
    eventually(lambda: "reference h1 says that its clock is not synchronised" in host.problems())


def test_an_announced_leap_second_is_in_the_bound_before_it_happens(fleet):
    reference, host = fleet.on_loopback(2, coordinators=1, clock={"reference_error": "2us"})
    to_midnight_ns = -time.time_ns() % DAY
    kernel = reference.drifting_kernel(11, to_midnight_ns - 10 * MINUTE - 14 * SECOND)
    kernel.plan.timex.status = STA_INS
    synced([reference, host])
    assert host.client.now().utc_bound_ns < MS
    eventually(lambda: SECOND < host.client.now().utc_bound_ns < SECOND + MS)
