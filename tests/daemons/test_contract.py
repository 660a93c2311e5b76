"""One contract, met by real daemons and by FakeMesh, through both clients."""

import asyncio
import contextlib
import dataclasses
import inspect
import threading
import time

import pytest

import huygens
from huygens.cli.demo.blackhole import blackhole
from huygens.testing import FakeMesh
from support.daemons import Fleet, eventually, synced

NAMES = [f"h{number}" for number in range(1, 6)]


class Real:
    def __init__(self, stack):
        self._stack, self._daemons = stack, synced(stack.enter_context(Fleet()).on_loopback(5))
        eventually(lambda: sum(each.p50_ns is not None for each in self.client().delays()) == 20)

    def client(self, host="h3"):
        return self._daemons[NAMES.index(host)].client

    def async_client(self):
        return huygens.AsyncClient(self._daemons[2].run_dir)

    advance = staticmethod(time.sleep)

    def unplug(self, host):
        daemon = self._daemons[NAMES.index(host)]
        daemon.kill()
        self._stack.enter_context(blackhole(int(daemon.settings["listen"].partition(":")[2])))

    def lose_coordinators(self):
        self._daemons[0].kill(), self._daemons[1].kill()


class Fake(FakeMesh):
    def __init__(self, _):
        super().__init__(NAMES)

    def client(self, host="h3"):
        return super().client(host)

    def async_client(self):
        return super().async_client("h3")

    def unplug(self, host):
        self.open_incident("host_suspect", host)
        self.open_incident("host_down", host)

    def lose_coordinators(self):
        self.set_stale()


class Awaited:
    """An AsyncClient, called like a Client."""

    def __init__(self, client, runner):
        self._client, self._run = client, runner.get_loop().run_until_complete

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self._client, name)(*arguments, **options)
            if inspect.isasyncgen(result):
                return self._iterate(result)
            return self._run(result) if inspect.iscoroutine(result) else result

        return call

    def _iterate(self, events):
        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield self._run(anext(events))


@pytest.fixture(scope="module", params=[Real, Fake])
def mesh(request):
    with contextlib.ExitStack() as stack:
        yield request.param(stack)


@pytest.fixture(params=["blocking", "async"])
def client(request, mesh):
    with asyncio.Runner() as runner:
        yield mesh.client() if request.param == "blocking" else Awaited(mesh.async_client(), runner)
    for event in mesh.client().watch(timeout=0):
        mesh.client().undrain(event.host, event.source)


def health(client, name):
    return next(host.health for host in client.snapshot().hosts if host.name == name)


def summaries(events):
    return [(each.resolution or each.phase, each.kind, each.host) for each in events]


def test_a_commit_wait_ends_once_the_instant_has_surely_passed(mesh, client):
    now = client.now()
    for instant, ns in ((now, now.latest_ns), (now.ns + 30_000_000,) * 2):
        client.commit_wait(instant)
        assert client.now().earliest_ns > ns
        assert all(mesh.client(name).now().latest_ns > ns for name in NAMES)
    for ahead_ns in (20 * 10**9, 10**400):
        with pytest.raises(huygens.Timeout):
            client.commit_wait(now.ns + ahead_ns, timeout=0.1)
    with pytest.raises(huygens.NotSynced, match="was unsynced"):
        client.commit_wait(dataclasses.replace(now, state=huygens.State.UNSYNCED))
    with pytest.raises(huygens.NotSynced, match="is on timescale"):
        client.commit_wait(dataclasses.replace(now, timescale="0" * 16))
    with pytest.raises(ValueError, match="nanoseconds"):
        client.commit_wait(time.time())


def test_time_and_stamps(mesh, client):
    before, header = client.wait_sync(timeout=1), mesh.client("h1").stamp()
    mesh.advance(0.05)
    now = client.now()
    assert (now.state, now.timescale) == (huygens.State.SYNCED, before.timescale)
    assert before.ns < now.ns <= client.time_ns()
    assert (now.earliest_ns, now.latest_ns) == (now.ns - now.bound_ns, now.ns + now.bound_ns)
    assert client.since(header).ns > 49_000_000
    assert client.since(b"no stamp") is None
    assert abs(client.convert(time.time_ns()).ns - time.time_ns()) < 10**9
    with pytest.raises(huygens.OutOfRange):
        client.convert(0)


def test_status_and_delays(client):
    status, delay = client.status(), client.delay("h1", "h2", window=2)
    assert (status.name, status.state, status.hosts, len(status.peers)) == ("h3", "synced", NAMES, 4)
    assert (delay.src, delay.dst, delay.network, delay.loss) == ("h1", "h2", "default", 0)
    assert delay.min_ns <= delay.p50_ns <= delay.p99_ns <= delay.max_ns
    assert len(client.delays()) == 20


def test_a_snapshot_without_incidents(client):
    view = client.snapshot()
    assert ([host.name for host in view.hosts], view.incidents) == (NAMES, [])
    for host in view.hosts:
        assert host.health is huygens.Health.HEALTHY
        assert host.state is huygens.State.SYNCED
        assert host.boot_id
        assert len(host.addresses) == 1
        assert abs(host.last_seen_ns - client.time_ns()) < 3 * 10**9
    assert list(client.watch(view.cursor, timeout=0.1)) == list(client.watch(timeout=0)) == []


def test_drains_clear_by_source(client):
    cursor = client.snapshot().cursor
    for _ in range(2):
        client.drain("h4", reason="ECC\n\x1b[2J errors & Zoë", source="dcgm")
    client.drain("h4")
    assert health(client, "h4") == "draining"
    client.undrain("h4"), client.undrain("h4")
    (left,) = client.snapshot().incidents
    assert (left.kind, left.source, left.evidence["reason"]) == (
        "host_draining",
        "dcgm",
        "ECC [2J errors & Zoë",
    )
    assert (left.peer, left.network, left.direction, left.resolution) == (None,) * 4
    assert abs(left.since_ns - client.time_ns()) < 5 * 10**9
    client.drain("h4", reason="worse", source="dcgm")
    client.undrain("h4", source="dcgm")
    assert health(client, "h4") == "healthy"
    events = list(client.watch(cursor, timeout=0))
    assert [each[0] for each in summaries(events)] == [
        "opened",
        "opened",
        "recovered",
        "updated",
        "recovered",
    ]
    assert events[0].incident == events[3].incident == events[4].incident == left.incident
    assert events[4].kind is huygens.Kind.HOST_DRAINING
    for place, event in enumerate(events):
        assert list(client.watch(event.cursor, timeout=0)) == events[place + 1 :]


def test_status_lists_a_hosts_own_incidents_and_the_history_lists_past_ones(mesh, client):
    client.drain("h3", source="own"), client.drain("h4", source="other")
    status = client.status()
    assert (summaries(status.incidents), status.incidents_current) == (
        [("opened", "host_draining", "h3")],
        True,
    )
    mesh.advance(0.05)
    client.undrain("h4", "other")
    history = client.incident_history(3600)
    assert summaries(history.events[-2:]) == [
        ("opened", "host_draining", "h4"),
        ("recovered", "host_draining", "h4"),
    ]
    assert history.events[-1].time_ns - history.events[-2].time_ns >= 49_000_000
    assert history.missing_before_ns <= history.events[-2].time_ns
    assert list(client.watch(history.cursor, timeout=0)) == []


def test_a_drain_ends_with_its_ttl(mesh, client):
    client.drain("h4", ttl=1)
    assert health(client, "h4") == "draining"
    mesh.advance(1.1)
    eventually(lambda: health(client, "h4") == "healthy", 3)


def test_resuming_among_the_open_incidents_loses_none(client):
    for name in ("h2", "h4", "h5"):
        client.drain(name)
    first, *_, last = client.watch(timeout=0)
    client.undrain("h4")
    assert summaries(client.watch(last.cursor, timeout=0)) == [("recovered", "host_draining", "h4")]
    *again, ending = summaries(client.watch(first.cursor, timeout=0))
    assert sorted(again) == [("opened", "host_draining", name) for name in ("h2", "h4", "h5")]
    assert ending == ("recovered", "host_draining", "h4")


def test_a_watch_waits_for_what_another_host_does(mesh, client):
    later = threading.Timer(0.3, mesh.client("h5").drain, ["h2"])
    later.start()
    assert summaries(client.watch(timeout=1.5)) == [("opened", "host_draining", "h2")]
    later.join()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda client: client.drain("nobody"), huygens.UnknownHost),
        (lambda client: client.undrain("no body"), huygens.UnknownHost),
        (lambda client: client.forget("nobody"), huygens.UnknownHost),
        (lambda client: client.delay("h1", "nobody"), huygens.UnknownHost),
        (lambda client: client.delay("h1", "h2", network="rail9"), huygens.UnknownHost),
        (lambda client: client.delay("h1", "h1"), ValueError),
        (lambda client: client.drain("h4", source=""), ValueError),
        (lambda client: client.drain("h4", ttl=0), ValueError),
        (lambda client: client.incident_history(0), ValueError),
        (lambda client: client.watch(timeout=-1), ValueError),
        (lambda client: list(client.watch("", timeout=0)), huygens.CursorExpired),
        (lambda client: list(client.watch("0123456789-0", timeout=0)), huygens.CursorExpired),
    ],
)
def test_refusals(client, call, error):
    with pytest.raises(error):
        call(client)


@pytest.mark.parametrize("kind", [Real, Fake])
def test_a_host_is_lost_and_forgotten_and_then_the_coordinators_are_lost(kind):
    with contextlib.ExitStack() as stack:
        mesh = kind(stack)
        client = mesh.client()
        with pytest.raises(huygens.Unavailable, match="stop it first"):
            client.forget("h5")
        cursor = client.snapshot().cursor
        mesh.unplug("h5")
        eventually(lambda: health(client, "h5") == "down")
        client.forget("h5")
        assert summaries(client.watch(cursor, timeout=0)) == [
            ("opened", "host_suspect", "h5"),
            ("opened", "host_down", "h5"),
            ("superseded", "host_suspect", "h5"),
            ("removed", "host_down", "h5"),
        ]
        assert [host.name for host in client.snapshot().hosts] == NAMES[:4]
        mesh.lose_coordinators()
        with pytest.raises(huygens.StreamStale):
            list(client.watch(timeout=10))
        for call in (client.snapshot, lambda: client.drain("h4")):
            with pytest.raises(huygens.Unavailable):
                call()
