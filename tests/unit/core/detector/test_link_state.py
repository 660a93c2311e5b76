"""A report can be written between two updates of a link, so its state must be true at every instant."""

import pytest

from huygens._units import SECOND
from huygens.core.detector.link_state import Conditions, LinkState, TcpResult
from huygens.core.protocol.messages import LOST_OR_DEAD, Silence
from huygens.core.protocol.wire import ROUND_NS

_SIGNS_OF_LIFE = {
    "a connection": lambda link_state, now_ns: link_state.take_answer(now_ns, TcpResult.OPENED, now_ns),
    "a refusal": lambda link_state, now_ns: link_state.take_answer(now_ns, TcpResult.REFUSED, now_ns),
    "a message": lambda link_state, now_ns: link_state.note_alive(now_ns),
}


def update(link_state, now_ns):
    return link_state.update(now_ns, now_ns // ROUND_NS, Conditions())


@pytest.mark.parametrize("silence", LOST_OR_DEAD)
@pytest.mark.parametrize("sign", _SIGNS_OF_LIFE)
def test_a_sign_of_life_clears_a_loss_at_once(silence, sign):
    """A firewall that opens qualifies an observer, which must not then vote with what it found before."""
    link_state = LinkState(0)
    link_state.note_probe(0, 1, 0, 0)
    for now_ns in range(0, 2 * SECOND, ROUND_NS):
        update(link_state, now_ns)
        if link_state.silence == silence:
            break
    assert (link_state.silence, link_state.qualified) == (silence, False)
    _SIGNS_OF_LIFE[sign](link_state, now_ns)
    assert link_state.silence == Silence.QUIET
    update(link_state, now_ns + 1)
    assert link_state.is_urgent
    update(link_state, now_ns + 2)
    assert not link_state.is_urgent
