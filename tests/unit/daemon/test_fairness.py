"""Which connection a full server closes."""

import contextlib
import socket

import pytest

from huygensd.api.fairness import Caller, request_to_close, stream_to_close


@pytest.fixture
def connect():
    """Gives a caller, and its own end of the connection."""
    with contextlib.ExitStack() as stack:

        def make(pid, uid):
            ours, theirs = map(stack.enter_context, socket.socketpair())
            return Caller(pid, uid, ours), theirs

        yield make


@pytest.mark.parametrize("choose", [request_to_close, stream_to_close])
def test_the_busiest_user_loses_the_oldest_of_its_busiest_process(connect, choose):
    owners = [(1, 0), (1, 0), (1, 0), (2, 1000), (3, 1000), (3, 1000), (4, 1000)]
    assert choose([connect(*each)[0] for each in owners]) == 4


def test_a_stream_that_is_closed_goes_first_and_then_one_that_is_not_read(connect):
    callers, ends = zip(*(connect(*each) for each in [(1, 0), (2, 7), (3, 7), (4, 7)]), strict=True)
    for caller in (callers[0], callers[2]):
        caller.sock.sendall(bytes(10_000))
    assert stream_to_close(callers) == 2
    ends[0].close()
    assert stream_to_close(callers) == 0
