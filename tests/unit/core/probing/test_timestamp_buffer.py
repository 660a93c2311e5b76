"""The buffer against a plain model, on batches that are tidy and on ones that are not."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from huygens.core.probing.timestamp_buffer import TimestampBuffer, pack_column, unpack_column

_FIRST, _NEXT = 30, 60
_NUMBERS = st.integers(_FIRST - 2, _NEXT + 1)
_RUNS = st.builds(range, _NUMBERS, _NUMBERS) | st.lists(_NUMBERS, max_size=12)


def _arrays(*columns):
    return tuple(np.array(each, np.int64) for each in columns)


@given(st.lists(st.tuples(_RUNS, _RUNS, st.sets(_NUMBERS, max_size=2)), max_size=6))
def test_each_probe_and_pair_is_taken_once_when_both_its_stamps_are_known(batches):
    buffer, sent, arrived, timed, paired = TimestampBuffer(_FIRST), set(), {}, set(), set()
    buffer.reach(_NEXT)
    for turn, (left, came, hidden) in enumerate(batches, 1):
        buffer.note_sent(*_arrays(left, left))
        sent |= {each for each in left if _FIRST <= each < _NEXT}
        times_ns = [0 if each in hidden else 1000 * turn + place for place, each in enumerate(came)]
        news = {}
        for sequence, time_ns in zip(came, times_ns, strict=True):
            if _FIRST <= sequence < _NEXT and sequence not in arrived:
                arrived[sequence] = news[sequence] = time_ns
        assert list(zip(*buffer.note_arrived(*_arrays(came, times_ns)), strict=True)) == sorted(news.items())
        assert buffer.arrivals_from(_FIRST) == len(arrived)

        fresh = sorted(each for each in sent - timed if arrived.get(each))
        timed.update(fresh)
        assert list(zip(*buffer.take_probes()[:2], strict=True)) == [(each, arrived[each]) for each in fresh]
        seconds = sorted(each for each in timed - paired if each % 3 == 2 and each - 1 in timed)
        paired.update(seconds)
        leads = [each - 2 if each - 2 in timed else each - 1 for each in seconds]
        assert list(zip(*buffer.take_pairs(), strict=True)) == [
            (each - 1, arrived[each - 1], each, arrived[each], lead, arrived[lead])
            for each, lead in zip(seconds, leads, strict=True)
        ]


@given(
    st.lists(st.tuples(st.integers(0, 2000), st.sampled_from([0, 1, 5, 1 << 32, (1 << 32) + 4])), min_size=1)
)
def test_a_column_keeps_the_known_stamps_that_are_near_the_newest(stamps):
    sequences, times_ns = zip(*stamps, strict=True)
    kept = [
        (sequence, time_ns)
        for sequence, time_ns in stamps
        if time_ns and max(times_ns) - time_ns < 1 << 32 and max(sequences) - sequence <= 960
    ]
    assert list(zip(*unpack_column(pack_column([_arrays(sequences, times_ns)])), strict=True)) == kept
