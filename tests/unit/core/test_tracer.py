"""The tracer against switches that limit their answers."""

from collections import Counter

import pytest

from huygens._units import SECOND
from huygens.core.flows.tracer import Tracer
from huygens.core.probing.records import Hop
from huygens.core.protocol.address import Route

PEERS = {(f"h{number}", "default"): Route("10.0.0.1", f"10.1.0.{number}", 4890) for number in range(8)}


def route(peer, flow):
    return ["10.0.0.254", f"10.9.0.{flow % 4}", f"10.8.0.{int(peer[1:]) % 2}"]


def trace(seconds, hosts, answers_per_s):
    """Returns the tracer, and how many probes the switches had to look at."""
    tracer, asked = Tracer(), 0
    tracer.follow(PEERS)
    for tick in range(2 * seconds):
        now_ns = (100 + tick) * SECOND // 2
        if tick % 2 == 0:
            answered = Counter()
        for question in tracer.take_questions(now_ns, hosts):
            hops = route(question.path[0], question.flow)
            if question.ttl > len(hops):
                tracer.take_arrival(now_ns, question)
                continue
            router, asked = hops[question.ttl - 1], asked + 1
            answered[router] += 1
            if answered[router] <= answers_per_s:
                tracer.take_hops(now_ns, [Hop(question.flow, PEERS[question.path].remote, router)])
    return tracer, asked


@pytest.mark.parametrize(("answers_per_s", "seconds"), [(100, 25), (1, 150)])
def test_every_hop_is_found(answers_per_s, seconds):
    tracer, _ = trace(seconds, 9, answers_per_s)
    assert all(tracer.hops(key) == [route(key[0], flow) for flow in range(1, 17)] for key in PEERS)


def test_a_large_mesh_shares_the_switches_time():
    assert 0 < trace(100, 4000, 100)[1] * 4000 <= 2100 * 100


def test_switches_that_never_answer_are_soon_left_alone():
    assert trace(1200, 9, 0)[1] - trace(600, 9, 0)[1] < 600 / 10
