"""Real daemons on a kernel that loses stamps, fails sends and has its clock pushed about."""

import random
import signal
import time

import pytest

from huygens._units import HOUR, MS, SECOND, US
from support.daemons import AGREE_NS, eventually, spread_ns, synced, wait_synced

CONVERT = """
import json, huygens
def convert(ns):
    try:
        return huygens.Client().convert(ns).ns
    except huygens.HuygensError as error:
        return type(error).__name__
print(json.dumps([convert(ns) for ns in {}]))
"""


@pytest.fixture
def trio(fleet):
    """Three daemons, the last on a fake kernel, and that kernel."""
    daemons = fleet.on_loopback(3)
    return daemons, daemons[2].fake_kernel()


def assert_steady(daemons, seconds):
    for _ in range(round(seconds * 10)):
        time.sleep(0.1)
        assert {daemon.client.now().state for daemon in daemons} == {"synced"}
        assert min(spread_ns(daemons) for _ in range(3)) < AGREE_NS


def assert_no_stamp_was_mismatched(client, src, dst):
    # Neighbouring probes leave microseconds apart, so a stamp on the wrong one shows as a negative delay.
    delay = client.delay(src, dst, window=4)
    assert delay.min_ns > -1500
    assert delay.p50_ns < 100 * US


def test_transmit_stamps_that_never_come(trio):
    daemons, kernel = trio
    victim = synced(daemons)[2]
    for percent in (1, 50):
        before = victim.metric("huygens_transmit_stamps_missing_total")
        kernel.plan.stamps_lost_percent = percent
        assert_steady(daemons, 4)
        assert victim.metric("huygens_transmit_stamps_missing_total") > before
        assert victim.client.status().timestamping == "software"
        assert_no_stamp_was_mismatched(victim.client, "h3", "h1")
    kernel.plan.stamps_lost_percent = 100
    eventually(lambda: victim.client.status().timestamping == "user")
    eventually(lambda: "no transmit timestamps" in victim.log())
    eventually(lambda: victim.client.delay("h3", "h1", window=1).p50_ns)
    wait_synced(daemons)


def test_late_stamps_and_failing_sends(trio):
    daemons, kernel = trio
    kernel.plan.stamps_late_ms, kernel.plan.sends_failing_percent = 1000, 10
    victim = synced(daemons)[2]
    time.sleep(3)
    assert_steady(daemons, 4)
    assert_no_stamp_was_mismatched(victim.client, "h3", "h1")
    assert victim.metric("huygens_probe_send_errors_total") > 0
    assert victim.client.delay("h3", "h1", window=5).loss == pytest.approx(0.1, abs=0.06)


def test_a_daemon_that_stops_reading_recovers_and_blames_no_path(fleet):
    daemons = synced(fleet.on_loopback(3))
    time.sleep(2)
    daemons[2].process.send_signal(signal.SIGSTOP)
    time.sleep(3)
    daemons[2].process.send_signal(signal.SIGCONT)
    time.sleep(4)
    assert_steady(wait_synced(daemons), 1)
    assert [daemon.metric("huygens_probes_lost_total") for daemon in daemons] == [0, 0, 0]
    assert {each.loss for each in daemons[0].client.delays()} == {0}


def test_a_closed_port_costs_other_peers_nothing(fleet):
    first, second, third = synced(fleet.on_loopback(3))

    def load():
        before_s = second.cpu_s()
        time.sleep(4)
        return second.cpu_s() - before_s

    calm_s = load()
    third.kill()
    assert load() < 3 * calm_s
    assert first.metric("huygens_probes_lost_total", src="h2") == 0
    assert second.metric("huygens_probe_send_errors_total") == 0
    assert first.client.delay("h3", "h2", window=2).loss == 1


def test_a_name_that_fails_then_hangs_then_changes(fleet):
    first, second = fleet.on_loopback(2, coordinators=1)
    port = first.settings["listen"].split(":")[1]
    second.settings["coordinators"] = [f"coordinator.test:{port}"]
    plan = second.fake_kernel().plan
    first.start()
    second.start()
    eventually(lambda: "coordinator.test" in second.problems() and "cannot be resolved" in second.problems())
    plan.address_of_test_name = b"127.0.0.9"
    eventually(lambda: "does not answer" in second.problems())
    plan.address_of_test_name = b"hang"
    time.sleep(3)
    assert second.metric("huygens_probe_thread_up") == 1
    plan.address_of_test_name = b"127.0.0.1"
    wait_synced([first, second])
    assert second.stop() == 0  # with a look-up still hanging


def test_steps_of_the_system_clock(trio):
    daemons, kernel = trio
    victim = synced(daemons)[2]
    for count, step_ns in enumerate((50 * US, SECOND, HOUR, -HOUR - SECOND), 1):
        kernel.change(step_ns=step_ns)
        assert_steady(daemons, 1.5)
        eventually(lambda count=count: victim.metric("huygens_clock_steps_total") == count)
    for src, dst in (("h1", "h3"), ("h3", "h1")):
        delay = victim.client.delay(src, dst)
        assert (delay.loss, delay.min_ns > -AGREE_NS, delay.max_ns < SECOND // 2) == (0, True, True)


def test_converting_readings_around_steps(trio):
    daemons, kernel = trio
    victim = synced(daemons)[2]
    time.sleep(1)
    forward_ns = kernel.change(step_ns=10 * SECOND)
    time.sleep(2)
    back_ns = kernel.change(step_ns=-SECOND // 2)
    time.sleep(2)
    instants = [forward_ns - 300 * MS, forward_ns + 300 * MS, back_ns + SECOND]
    skipped, repeated = kernel.system_ns(forward_ns) - 5 * SECOND, kernel.system_ns(back_ns + 250 * MS)
    *converted, gap, twice = victim.python(
        CONVERT.format([*map(kernel.system_ns, instants), skipped, repeated])
    )
    assert (gap, twice) == ("OutOfRange", "AmbiguousTime")
    assert converted == pytest.approx([daemons[0].client.convert(ns).ns for ns in instants], abs=AGREE_NS)


def test_slews_of_the_system_clock(trio):
    daemons, kernel = trio
    synced(daemons)
    rng = random.Random(1)
    for _ in range(12):
        kernel.change(slew_ppm=rng.choice([-500, -200, 200, 500]))
        assert_steady(daemons, rng.uniform(0.1, 0.8))
    assert daemons[2].client.status().clock_steps == 0


def test_a_jump_of_every_clock_voids_the_bound(trio):
    daemons, kernel = trio
    victim = synced(daemons)[2]
    timescale = victim.client.status().timescale
    time.sleep(1)
    kernel.change(jump_ns=800 * MS)
    eventually(lambda: victim.client.status().state == "unsynced", 5)
    assert {daemon.client.now().state for daemon in daemons[:2]} == {"synced"}
    eventually(lambda: victim.client.status().state == "synced")
    assert victim.client.status().timescale == timescale
    eventually(lambda: abs(victim.client.delay("h3", "h1", window=1).min_ns or SECOND) < 20 * US)


def test_observing_needs_no_clock_calls(fleet):
    (daemon,) = fleet.on_loopback(1)
    daemon.fake_kernel().plan.clock_calls_denied = True
    assert synced([daemon])[0].client.now().utc_bound_ns is None


def test_a_stuck_probe_thread_shows_in_state_and_metrics(trio):
    daemons, kernel = trio
    victim = synced(daemons)[2]
    kernel.plan.sends_hang = True
    eventually(lambda: victim.client.now().state == "holdover")
    assert victim.metric("huygens_probe_thread_up") == 0
    assert "probe thread has stopped" in victim.problems()
    assert victim.stop() == 0
