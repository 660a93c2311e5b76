"""A report can be written between two looks at a link, so its pulse must be true at every instant."""

import pytest

from huygens._units import SECOND
from huygens.core.actions import Knocked
from huygens.core.health.pulse import LOST_OR_DEAD, Pulse, Silence
from huygens.core.wire import ROUND_NS

_SIGNS_OF_LIFE = {
    "a connection": lambda pulse, now_ns: pulse.take_answer(now_ns, Knocked.OPENED),
    "a refusal": lambda pulse, now_ns: pulse.take_answer(now_ns, Knocked.REFUSED),
    "a message": lambda pulse, now_ns: pulse.hear(now_ns),
}


def look(pulse, now_ns):
    return pulse.look(now_ns, now_ns // ROUND_NS, 0, slowed=False, departed=False)


@pytest.mark.parametrize("silence", LOST_OR_DEAD)
@pytest.mark.parametrize("sign", _SIGNS_OF_LIFE)
def test_a_sign_of_life_withdraws_an_accusation_at_once(silence, sign):
    """A firewall that opens qualifies an observer, which must not then vote with what it found before."""
    pulse = Pulse(0)
    pulse.hear_probe(0, 1, 0, 0)
    for now_ns in range(0, 2 * SECOND, ROUND_NS):
        look(pulse, now_ns)
        if pulse.silence == silence:
            break
    assert (pulse.silence, pulse.qualified) == (silence, False)
    _SIGNS_OF_LIFE[sign](pulse, now_ns)
    assert pulse.silence == Silence.QUIET
    look(pulse, now_ns + 1)
    assert pulse.is_urgent
    look(pulse, now_ns + 2)
    assert not pulse.is_urgent
