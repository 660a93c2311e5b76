"""Authentication, and the refusal of replays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from huygens._keys import Key
from huygens._units import SECOND
from huygens.core.protocol import wire
from huygens.core.protocol.messages import Answer
from huygens.core.protocol.rows import PROBE
from huygens.core.protocol.tuning import PROTOCOL
from support.exchange import KEY, NOW_NS, End, converse, forged

OTHER_KEY = Key(bytes(32))
SHORT, LONG = Answer(1, "ok"), Answer(2, "ok", bytes(range(256)) * 40)


@pytest.fixture
def pair():
    one, other = End(1), End(2)
    one.send(SHORT)
    forth, _ = converse(one, other)
    assert other.heard == [SHORT]
    other.heard.clear()
    return one, other, forth


def test_a_long_message_arrives_whatever_the_order_of_its_parts(pair):
    one, other, _ = pair
    one.send(LONG)
    parts = one.take()
    assert max(map(len, parts)) == wire.MAX_DATAGRAM
    other.receive(reversed(parts))
    assert (other.heard, other.rejected) == ([LONG], {})


def test_a_whole_conversation_played_again_delivers_nothing(pair):
    _, other, forth = pair
    other.receive(forth)
    assert (other.heard, other.rejected, other.take()) == ([], {"replay": 2}, [])
    restarted = End(2, seed=1)
    restarted.receive(forth)
    assert (restarted.heard, restarted.rejected) == ([], {"unknown_session": 1})


def test_a_datagram_from_long_ago_is_refused(pair):
    one, other, _ = pair
    for _ in range(1100):
        one.send(SHORT)
    first, *rest = one.take()
    other.receive([*rest, first])
    assert (len(other.heard), other.rejected) == (1099, {"replay": 1})


def test_no_byte_can_be_changed(pair):
    one, other, forth = pair
    one.send(SHORT)
    for datagram, receiver in ((one.take()[0], other), (forth[0], End(2))):
        receiver.receive(
            datagram[:place] + bytes([datagram[place] ^ 1]) + datagram[place + 1 :]
            for place in range(len(datagram))
        )
        assert (receiver.heard, sum(receiver.rejected.values())) == ([], len(datagram))


def test_a_datagram_cannot_be_turned_back_on_its_sender(pair):
    one, _, _ = pair
    one.send(SHORT)
    (datagram,) = one.take()
    session = one.transport.session_to(one.route)
    one.receive([datagram[:4] + session.number.to_bytes(4) + datagram[8:]])
    assert (one.heard, one.rejected) == ([], {"bad_tag": 1})


def test_probes_are_genuine_only_with_their_own_number_and_direction(pair):
    ours, theirs = (end.transport.session_to(end.route) for end in pair[:2])
    probes = np.frombuffer(ours.make_trains(7, 2), PROBE).copy()
    assert not forged(theirs, probes)
    assert forged(ours, probes) == [0, 1, 2, 3, 4, 5]
    probes["sequence"][:3] += [1, -(1 << 62), 3]
    assert forged(theirs, probes) == [0, 1, 2]


@given(st.data())
def test_each_probe_is_checked_alone_whatever_came_with_it(data):
    one, other = End(1), End(2)
    one.send(SHORT)
    converse(one, other)
    ours, theirs = (end.transport.session_to(end.route) for end in (one, other))
    runs = st.builds(lambda first, size: range(first, first + size), st.integers(0, 5), st.integers(1, 25))
    rows = list(data.draw(runs | st.lists(st.integers(0, 29), min_size=1)))
    probes = np.frombuffer(ours.make_trains(7, 10), PROBE)[rows]
    spoiled = sorted(data.draw(st.sets(st.integers(0, len(rows) - 1), max_size=2)))
    for place in spoiled:
        probes["tag"][place, data.draw(st.integers(0, 1))] ^= 1 << data.draw(st.integers(0, 63))
    assert forged(theirs, probes) == spoiled


@pytest.mark.parametrize(("keys", "heard"), [((OTHER_KEY, KEY), True), ((OTHER_KEY,), False)])
def test_any_key_that_both_hold_will_do(keys, heard):
    one, other = End(1, keys), End(2)
    for now_ns in (NOW_NS, NOW_NS + SECOND):
        one.send(SHORT, now_ns)
        converse(one, other, now_ns)
    assert bool(other.heard) == heard


def test_hellos_that_are_never_followed_up_are_forgotten(pair, monkeypatch):
    monkeypatch.setitem(vars(PROTOCOL), "max_half_open", 10)
    _, other, _ = pair
    strangers = [End(1, seed=seed) for seed in range(1, 31)]
    for stranger in strangers:
        stranger.send(SHORT)
        other.receive(stranger.take())
        stranger.receive(other.take())
    for stranger in strangers:
        other.receive(stranger.take())
    assert (len(other.heard), other.rejected) == (10, {"unknown_session": 20})


def test_a_peer_that_resumes_can_still_use_its_old_session(pair):
    one, other, _ = pair
    for second in range(2, 6):
        one.send(SHORT, NOW_NS + second * SECOND)
    other.send(LONG)
    queued = other.take()
    converse(one, other, NOW_NS + 6 * SECOND)
    one.receive(queued)
    assert one.heard == [LONG]
