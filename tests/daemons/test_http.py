"""The JSON API and the metrics, over real connections."""

import contextlib
import json
import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from huygens._json import rfc3339
from huygensd.api.tuning import API
from support.daemons import eventually, program, synced, wait_synced


def talk(daemon, request):
    with socket.socket(socket.AF_UNIX) as sock:
        sock.settimeout(10)
        sock.connect(str(daemon.run_dir / "api.sock"))
        sock.sendall(request)
        head, _, body = sock.makefile("rb").read().partition(b"\r\n\r\n")
    return int(head.split()[1]), body


def get(daemon, target):
    status, body = talk(daemon, f"GET {target} HTTP/1.0\r\n\r\n".encode())
    return status, json.loads(body)


def test_instants_have_a_twin_in_text(mesh):
    status, now = get(mesh[0], "/v1/time")
    assert (status, now["state"]) == (200, "synced")
    assert (now["rfc3339"], now["latest_rfc3339"]) == (rfc3339(now["ns"]), rfc3339(now["latest_ns"]))
    assert rfc3339(1_800_000_000_000_000_042) == "2027-01-15T08:00:00.000000042Z"


@pytest.mark.parametrize(
    ("target", "status", "error"),
    [
        ("/v1/delay?src=h1&dst=h2&window=2.5", 200, None),
        ("/v1/peers", 200, None),
        ("/v1/delay?src=h1&dst=h9", 404, "UnknownHost"),
        ("/v1/delay?src=h1", 400, "BadRequest"),
        ("/v1/delay?src=h1&dst=h2&window=nan", 400, "BadRequest"),
        ("/v1/delay?src=h1&dst=h2&windwo=5", 400, "BadRequest"),
        ("/v1/incident_history?seconds=1e300", 200, None),
        ("/v1/incident_history?seconds=nan", 400, "BadRequest"),
        ("/v2/status", 404, "NotFound"),
    ],
)
def test_routes(mesh, target, status, error):
    got, document = get(mesh[2], target)
    assert (got, document["error"] if error else None) == (status, error)


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [(b"POST /v1/status HTTP/1.0\r\n\r\n", 405), (b"\x00\xff\r\n\r\n", 400), (b"GET /" + b"a" * 8200, 431)],
)
def test_what_is_not_a_request(mesh, request_bytes, status):
    assert talk(mesh[0], request_bytes)[0] == status


def test_each_path_is_exported_once_by_its_receiver(mesh):
    for daemon in mesh:
        paths = [each.labels for each in daemon.samples() if each.name == "huygens_probes_received_total"]
        others = [other.name for other in mesh if other is not daemon]
        assert sorted(paths, key=str) == [
            {"dst": daemon.name, "network": "default", "src": src} for src in others
        ]


def test_the_metrics_say_what_the_client_says_in_base_units(mesh):
    daemon, status = mesh[2], mesh[2].client.status()
    assert daemon.metric("huygens_sync_state") == daemon.metric("huygens_sync_state", state="synced") == 1
    assert daemon.metric("huygens_clock_offset_seconds") == pytest.approx(status.offset_ns / 1e9, rel=0.05)
    assert (
        0 < daemon.metric("huygens_clock_error_seconds") < daemon.metric("huygens_clock_bound_seconds") < 1e-3
    )
    quick = daemon.metric("huygens_one_way_delay_seconds_bucket", le="0.0001")
    assert 100 < quick <= daemon.metric("huygens_probes_received_total")
    p50, p99 = (daemon.metric(f"huygens_path_delay_{each}_seconds", src="h1") for each in ("p50", "p99"))
    assert p50 == pytest.approx(daemon.client.delay("h1", "h3", window=60).p50_ns / 1e9, rel=0.5)
    assert p50 < p99
    assert daemon.metric("huygens_timescale_info", timescale=status.timescale) == 1
    assert daemon.metric("huygens_probes_lost_total") == daemon.metric("huygens_problems") == 0


def test_a_host_with_seven_neighbours_has_under_120_series(mesh):
    samples = mesh[0].samples()
    each_path = sum(each.labels.get("src") == "h2" for each in samples)
    assert len(samples) + (7 - 2) * each_path < 120


def test_a_hosts_histogram_is_the_sum_of_its_paths_and_never_falls(fleet):
    first, second, third = fleet.on_loopback(3, coordinators=1, forget_after="2s")
    second.settings["metrics"]["histograms"] = "path"
    synced([first, second, third])
    count = "huygens_one_way_delay_seconds_count"
    eventually(lambda: time.sleep(0.5) or second.metric("huygens_probes_received_total") > 600)
    assert 0 < second.metric(count, src="h3") < second.metric(count)
    before = first.metric(count)
    third.kill()
    while 'src="h3"' in first.scrape():
        assert before <= (before := first.metric(count))
        time.sleep(0.3)
    assert before <= first.metric(count)


def test_promtool_accepts_the_metrics(mesh):
    checked = subprocess.run(
        [program("promtool", "Debian: prometheus"), "check", "metrics"],
        input=mesh[0].scrape(),
        text=True,
        capture_output=True,
    )
    assert (checked.returncode, checked.stderr) == (0, "")


def test_slow_half_closed_and_parallel_scrapes_disturb_nothing(fleet):
    daemons = synced(fleet.on_loopback(2))
    victim = daemons[1]
    address = "127.0.0.1", int(victim.settings["metrics"]["listen"].split(":")[1])
    idle_fds = victim.metric("process_open_fds")

    def scrape(half_close):
        with socket.create_connection(address, 20) as sock:
            sock.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
            if half_close:
                sock.shutdown(socket.SHUT_WR)
            return b"huygens_sync_state" in sock.makefile("rb").read()

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(20) as pool:
        for index in range(API.max_connections + 50):
            stack.enter_context(socket.create_connection(address, 20)).sendall(b"GET /met"[: index % 9])
        assert all(pool.map(scrape, [False, True] * 300))
        assert victim.metric("process_open_fds") < idle_fds + API.max_connections + 20
        eventually(lambda: victim.metric("process_open_fds") < idle_fds + 5)
    assert [daemon.metric("huygens_probes_lost_total") for daemon in daemons] == [0, 0]
    assert daemons[0].client.delay("h2", "h1", window=5).samples > 500
    assert victim.client.now().state == "synced"


def test_series_stay_unique_when_peers_flap_or_share_a_name(fleet):
    first, second = synced(fleet.on_loopback(2, coordinators=1, forget_after="4s"))
    (twin,) = fleet.on_loopback(1, name="h2")
    twin.start()
    eventually(lambda: all("two hosts are named h2" in daemon.problems() for daemon in (first, second, twin)))
    assert twin.client.status().state == "starting"
    twin.kill()

    def series():
        counts = Counter((each.name, str(each.labels)) for each in first.samples())
        assert max(counts.values()) == 1
        return set(counts)

    eventually(lambda: any(name == "huygens_one_way_delay_seconds_count" for name, _ in series()))
    time.sleep(2)
    before = {each for each in series() if each[0] != "huygens_incident"}
    for _ in range(2):
        second.kill()
        eventually(second.start().client.status)
        time.sleep(1.5)
    wait_synced([first, second])
    eventually(lambda: series() == before, 30)  # on a busy machine, a restart is long enough for an incident
    second.kill()
    eventually(lambda: 'src="h2"' not in first.scrape())


def test_a_taken_metrics_port_does_not_stop_the_daemon(fleet):
    (daemon,) = fleet.on_loopback(1, clock={"reference_error": "2us"})
    with socket.create_server(("127.0.0.1", int(daemon.settings["metrics"]["listen"].split(":")[1]))):
        assert "metrics cannot be served" in synced([daemon])[0].problems()
    eventually(lambda: not daemon.problems())
    assert daemon.metric("huygens_sync_state", state="synced") == 1
