"""The buffer against a plain model, on batches that are tidy and on ones that are not."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from huygens.core._native import TimestampBuffer, delay_quantiles
from huygens.core.protocol.wire import RecordKind
from support.records import arrivals, column, departures, probes_in, records, stamps_in

_FIRST, _NEXT = 750, 780  # across the end of its ring
_NUMBERS = st.integers(_FIRST - 2, _NEXT + 1)
_RUNS = st.builds(range, _NUMBERS, _NUMBERS) | st.lists(_NUMBERS, max_size=12)


@given(st.lists(st.tuples(_RUNS, _RUNS, st.sets(_NUMBERS, max_size=2)), max_size=6))
def test_each_probe_is_reported_once_and_taken_once_when_both_its_stamps_are_known(batches):
    buffer, sent, arrived, taken = TimestampBuffer(_FIRST, is_outbound=False), set(), {}, set()
    buffer.reach(_NEXT)
    for turn, (left, came, hidden) in enumerate(batches, 1):
        buffer.note_column(column(left, left))
        sent |= {each for each in left if _FIRST <= each < _NEXT}
        times_ns = [0 if each in hidden else 1000 * turn + place for place, each in enumerate(came)]
        news = {}
        for sequence, time_ns in zip(came, times_ns, strict=True):
            if _FIRST <= sequence < _NEXT and sequence not in arrived:
                arrived[sequence] = news[sequence] = time_ns
        fresh, replays, *_ = buffer.note_arrivals(
            arrivals(records(RecordKind.ARRIVED, came, times_ns)), _NEXT, 0, False
        )
        assert (fresh, fresh + replays) == (len(news), sum(_FIRST <= each < _NEXT for each in came))
        assert stamps_in(*buffer.take_unreported()) == sorted(each for each in news.items() if each[1])
        assert buffer.arrivals_from(_FIRST) == len(arrived)

        complete = sorted(each for each in sent - taken if arrived.get(each))
        taken.update(complete)
        assert probes_in(buffer) == [(each, arrived[each], each) for each in complete]


@given(st.dictionaries(st.integers(0, 700), st.sampled_from([0, 1, 5, 1 << 32, (1 << 32) + 4]), min_size=1))
def test_a_column_keeps_the_known_stamps_that_are_near_the_newest(stamps):
    buffer = TimestampBuffer(0, is_outbound=True)
    buffer.note_departures(departures(stamps.keys(), stamps.values()), RecordKind.STAMPED)
    kept = [each for each in stamps.items() if each[1] and max(stamps.values()) - each[1] < 1 << 32]
    assert stamps_in(*buffer.take_unreported()) == sorted(kept)


def test_a_probe_from_long_ago_is_not_taken_for_the_one_that_has_its_slot():
    buffer = TimestampBuffer(0, is_outbound=True)
    buffer.note_departures(departures(range(2000), range(1, 2001)), RecordKind.STAMPED)
    buffer.note_column(column(range(2000), range(5001, 7001)))
    probes = probes_in(buffer)
    assert 450 < len(probes) < 1000
    assert all((sent_ns, arrived_ns) == (number + 1, number + 5001) for sent_ns, arrived_ns, number in probes)


@given(st.lists(st.integers(-5, 5) | st.integers(-(1 << 62), 1 << 62), min_size=1, max_size=300))
def test_quantiles_are_those_of_the_sorted_delays(delays_ns):
    ordered, last = sorted(delays_ns), len(delays_ns) - 1
    expected = tuple(ordered[each] for each in (0, last // 2, round(last * 0.99), last))
    assert delay_quantiles(np.array(delays_ns, np.int64).tobytes()) == expected
