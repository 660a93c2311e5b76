"""The Python clients, against real daemons."""

import asyncio
import dataclasses
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import huygens
from huygens._units import HOUR, MS, SECOND, US
from support.daemons import AGREE_NS, eventually, free_port, spread_ns, synced, wait_synced

NOBODY = 65534
EXAMPLE = Path(__file__).parents[2] / "examples" / "one_way_ping.py"


def test_importing_the_library_is_light():
    code = "import sys, huygens; print(*{'numpy', 'scipy', 'asyncio', 'rich', 'h11'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_time_calls_agree_with_each_other_and_with_other_hosts(mesh):
    client = mesh[2].client
    before, fast, now, after = time.time_ns(), client.time_ns(), client.now(), time.time_ns()
    assert client.convert(before).ns - 200 <= fast <= now.ns <= client.convert(after).ns + 200
    assert (now.earliest_ns, now.latest_ns) == (now.ns - now.bound_ns, now.ns + now.bound_ns)
    assert 0 < now.error_ns < now.bound_ns < now.utc_bound_ns < MS
    assert now.state is huygens.State.SYNCED
    assert spread_ns(mesh) < AGREE_NS
    assert abs(client.status().offset_ns) > 5 * MS  # they did not agree by sharing a clock
    with pytest.raises(dataclasses.FrozenInstanceError):
        now.ns = 0


@pytest.mark.parametrize("distance_ns", [SECOND, -2 * HOUR, 10**30, -(10**30)])
def test_a_reading_that_never_occurred_is_out_of_range(mesh, distance_ns):
    with pytest.raises(huygens.OutOfRange):
        mesh[0].client.convert(time.time_ns() + distance_ns)


def test_status(mesh):
    status = mesh[2].client.status()
    assert (status.name, status.state, status.coordinator) == ("h3", huygens.State.SYNCED, "h1")
    assert (status.hosts, status.peers) == (["h1", "h2", "h3"], ["h1", "h2"])
    assert (status.timestamping, status.mode, status.problems) == ("software", "observe", [])
    assert status.timescale == mesh[0].client.now().timescale


def test_any_host_can_ask_for_any_path(mesh):
    for caller in mesh:
        delay = caller.client.delay("h2", "h3", window=1)
        assert (delay.src, delay.dst, delay.network, delay.loss) == ("h2", "h3", "default", 0)
        assert -AGREE_NS < delay.min_ns <= delay.p50_ns <= delay.p99_ns <= delay.max_ns
        assert delay.sent == delay.samples > 50
        assert delay.window_ns <= SECOND


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (("h1", "h9"), huygens.UnknownHost),
        (("h1", "h2&dst=h3\r\n\x1b[2J\udc80"), huygens.UnknownHost),
        (("h1", "h2", "rail9"), huygens.UnknownHost),
        (("h1", "h1"), ValueError),
        (("h1", "h2", None, 61), ValueError),
        (("h1", "h2", None, 10, float("nan")), ValueError),
    ],
)
def test_bad_arguments(mesh, arguments, error):
    with pytest.raises(error):
        mesh[2].client.delay(*arguments)


def test_hosts_that_are_not_neighbours_are_probed_on_demand(fleet):
    daemons = synced(fleet.on_loopback(11))
    time.sleep(6)  # links from when the mesh was smaller linger this long
    src, dst = next(
        (a, b) for a in daemons for b in daemons if b.name not in [a.name, *a.client.status().peers]
    )
    caller = next(each for each in reversed(daemons) if each not in (src, dst))
    delay = caller.client.delay(src.name, dst.name)
    assert delay.samples > 0
    assert -AGREE_NS < delay.min_ns < 100 * US
    eventually(lambda: (dst.name, src.name) in {(each.src, each.dst) for each in caller.client.delays()})


def test_a_stamp_times_a_message_between_hosts(mesh):
    started_ns, header = time.monotonic_ns(), mesh[0].client.stamp()
    time.sleep(0.02)
    elapsed = mesh[2].client.since(memoryview(header))
    assert len(header) == huygens.STAMP_SIZE
    assert 20 * MS - AGREE_NS < elapsed.ns < time.monotonic_ns() - started_ns + AGREE_NS
    assert 0 < elapsed.error_ns < elapsed.bound_ns


def test_stamps_that_cannot_be_compared(mesh, tmp_path):
    client, orphan, header = mesh[0].client, huygens.Client(tmp_path), mesh[0].client.stamp()
    assert len(orphan.stamp()) == huygens.STAMP_SIZE
    assert orphan.since(header) is client.since(orphan.stamp()) is client.since(header[:-1]) is None
    assert client.since(header[:8] + bytes(8) + header[16:]) is None  # another timescale


def test_the_example(mesh, fleet):
    port = free_port()
    server = fleet.spawn(
        mesh[0].command(sys.executable, EXAMPLE, "serve", "--port", port), stdout=subprocess.PIPE
    )
    server.stdout.readline()
    lines = subprocess.check_output(
        mesh[2].command(sys.executable, EXAMPLE, "ping", "--port", port, "--count", 3), text=True
    )
    delays_us = [float(line.split()[index]) for line in lines.splitlines() for index in (1, 4)]
    assert len(delays_us) == 6
    assert min(delays_us) > 0


def test_the_async_client(mesh, tmp_path):
    async def use():
        async with huygens.AsyncClient(mesh[1].run_dir) as client:
            now = await client.wait_sync(timeout=1)
            status, delays, *many = await asyncio.gather(
                client.status(), client.delays(), *(client.delay("h1", "h3") for _ in range(100))
            )
            assert now.ns <= client.time_ns()
            assert client.since(client.stamp()).ns >= 0
            assert (status.name, len(delays), {each.dst for each in many}) == ("h2", 6, {"h3"})
            with pytest.raises(huygens.UnknownHost):
                await client.delay("h1", "h9")
        with pytest.raises(huygens.NotRunning):
            await huygens.AsyncClient(tmp_path).status()
        with pytest.raises(huygens.Timeout):
            await huygens.AsyncClient(tmp_path).wait_sync(0.05)

    asyncio.run(use())


def _stress(client):
    for _ in range(10):
        times = [client.time_ns() for _ in range(5000)]
        assert times == sorted(times)
        assert client.delay("h1", "h3").dst == "h3"
        client.close()
    return client.status().name


def _use_as(user, client):
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    assert _stress(huygens.Client(client._run_dir)) == "h2"


def test_one_client_serves_threads_and_forked_children(mesh):
    client = mesh[1].client
    children = [multiprocessing.get_context("fork").Process(target=_stress, args=[client]) for _ in range(2)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(_stress, [client] * 7 + [pickle.loads(pickle.dumps(client))])) == {"h2"}
    for child in children:
        child.join()
        assert child.exitcode == 0


def test_an_unprivileged_user_can_read(mesh):
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")
    child = multiprocessing.get_context("fork").Process(target=_use_as, args=[NOBODY, mesh[1].client])
    child.start()
    child.join()
    assert child.exitcode == 0


def test_without_a_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("HUYGENS_RUN_DIR", str(tmp_path / ("deep" * 40)))
    with huygens.Client() as client:
        for call in (client.time_ns, client.now, client.status, client.delays, lambda: client.convert(1)):
            with pytest.raises(huygens.NotRunning, match="deepdeep"):
                call()
        with pytest.raises(huygens.Timeout, match="no huygensd is running"):
            client.wait_sync(timeout=0.05)


def test_a_daemon_that_has_no_time_yet(fleet):
    (daemon,) = fleet.on_loopback(1, references=["elsewhere"])
    daemon.settings["run_dir"] = "deep/" * 30
    client = huygens.Client(daemon.folder / daemon.settings["run_dir"])
    daemon.start()
    eventually(lambda: "no reference host" in "".join(client.status().problems))
    assert (client.status().state, client.status().bound_ns) == ("starting", None)
    with pytest.raises(huygens.NotSynced):
        client.now()


def test_a_reader_ages_the_time_of_a_dead_daemon_and_continues_after_a_restart(fleet):
    daemons = fleet.on_loopback(2, coordinators=1, clock={"max_bound": "150us"})
    victim, client = daemons[1], daemons[1].client
    synced(daemons)
    time.sleep(4)  # a first solution's rate is so rough that its bound can pass the limit before holdover
    seen = [client.now()]

    def state():
        seen.append(client.now())
        return seen[-1].state

    victim.process.send_signal(signal.SIGSTOP)
    eventually(lambda: state() == "holdover")
    with pytest.raises(huygens.Timeout):
        client.status()
    victim.kill()
    eventually(lambda: state() == "unsynced")
    with pytest.raises(huygens.NotSynced):
        client.time_ns()
    victim.start()
    eventually(lambda: state() == "synced")
    assert victim.stop() == 0
    eventually(lambda: state() == "holdover", 2)
    shutil.rmtree(victim.run_dir)
    victim.start()
    eventually(lambda: state() == "synced")
    assert [each.ns for each in seen] == sorted(each.ns for each in seen)
    assert len({each.timescale for each in seen}) == 1
    assert spread_ns(wait_synced(daemons)) < AGREE_NS


def test_a_host_alone_keeps_its_timescale_across_a_restart(fleet):
    (daemon,) = synced(fleet.on_loopback(1))
    first, reading_ns = daemon.client.now(), time.time_ns()
    daemon.stop()
    eventually(lambda: daemon.client.now().state == "holdover")
    assert daemon.start().client.wait_sync(20).timescale == first.timescale
    assert 0 <= daemon.client.convert(reading_ns).ns - first.ns + 200 < 100 * MS
