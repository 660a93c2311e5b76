"""How the Kubernetes bridge uses an API server that is slow, busy or strict."""

import contextlib

import pytest

from huygens.bridges import tuning
from huygens.bridges.scheduler import SchedulerError
from support.api_server import ApiServer, node
from support.daemons import eventually

TAINTS = [{"key": "huygens/unhealthy", "value": "down"}]
EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}
BUSY = 429, ("Retry-After", "1")


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MIN_WATCH_GAP_S", 0.01)
    monkeypatch.setattr(tuning, "LIST_EVERY_S", 0.05)
    with ApiServer(tmp_path / "kubeconfig") as made:
        yield made


@pytest.fixture
def connect(server):
    from huygens.bridges.kubernetes import Kubernetes  # slow to import, and every worker collects this file

    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(
            contextlib.closing(Kubernetes(server.kubeconfig, "test", taints=True, cordons=False))
        )


def marked(cluster):
    return {name: state.is_marked for name, state in cluster.nodes(set()).items()}


def test_nodes_are_listed_once_and_then_watched(server, connect):
    cluster = connect()
    assert marked(cluster) == {"a": False}
    server.events.put({"type": "ADDED", "object": node("b", 11, taints=TAINTS)})
    server.events.put({"type": "DELETED", "object": node("a", 12)})
    server.events.put({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "13"}}})
    server.events.put(None)
    eventually(lambda: "resourceVersion=13" in server.requests[-1][2])
    assert (marked(cluster), len(server.times("list"))) == ({"b": True}, 1)


def test_a_slow_list_delays_neither_the_lease_nor_a_pass(server, connect):
    cluster = connect()
    marked(cluster)
    server.may_list.clear()
    server.nodes["b"] = node("b", 2)
    server.events.put(EXPIRED)
    eventually(lambda: len(server.times("list")) == 2)
    assert (marked(cluster), cluster.try_lead()) == ({"a": False}, True)
    server.may_list.set()
    eventually(lambda: "b" in marked(cluster))


def test_a_late_event_does_not_hide_a_newer_mark(server, connect):
    cluster = connect()
    marked(cluster)
    server.nodes["a"] = node("a", 20, taints=TAINTS)
    cluster.node("a")
    server.events.put({"type": "MODIFIED", "object": node("a", 11)})
    server.events.put({"type": "ADDED", "object": node("b", 12)})
    eventually(lambda: "b" in marked(cluster))
    assert marked(cluster)["a"]


@pytest.mark.parametrize("kind", ["list", "watch", "lease"])
def test_a_request_is_not_repeated_before_retry_after(server, connect, kind):
    server.refusals[kind] = BUSY
    cluster = connect()

    def has_retried():
        with contextlib.suppress(SchedulerError):
            cluster.try_lead()
        return len(server.times(kind)) > 1

    eventually(has_retried)
    first, second, *_ = server.times(kind)
    assert second - first >= 1
    assert kind == "lease" or cluster.try_lead()


def test_an_account_that_may_not_watch_gets_lists_and_a_note(server, connect):
    server.refusals["watch"] = (403,)
    cluster = connect()
    marked(cluster)
    server.nodes["b"] = node("b", 2)
    eventually(lambda: "b" in marked(cluster) and "says 403" in (cluster.problem or ""))


def test_a_client_that_would_send_no_token_is_refused(connect, monkeypatch):
    monkeypatch.setattr("kubernetes.client.Configuration.auth_settings", lambda _: {})
    with pytest.raises(SchedulerError, match="sends no token"):
        connect()
