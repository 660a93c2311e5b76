"""A reader that resumes from any cursor ends up with the open incidents, or is told that it cannot."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from huygens import CursorExpired, Event, Kind, Phase
from huygens._event_log import KEPT_EVENTS, EventLog
from huygens._units import SECOND


def change(log, incident, resolves):
    phase = Phase.OPENED if incident not in log.open else Phase.RESOLVED if resolves else Phase.UPDATED
    return log.add(Event("", incident, phase, Kind.HOST_DOWN))


CHANGES = st.lists(st.tuples(st.sampled_from("abcde"), st.booleans()), max_size=8)


@given(st.lists(st.tuples(CHANGES, st.integers(0, 6), st.booleans()), max_size=6))
def test_a_reader_that_is_cut_off_anywhere_misses_nothing(turns):
    log, cursor, known = EventLog("run"), None, set()
    for number, (changes, count, restarts) in enumerate([*turns, ([], 1000, False)]):
        for each in changes:
            change(log, *each)
        if restarts:
            log = EventLog(f"run{number}", log.saved())
        for event in (log.open_incidents() if cursor is None else log.after(cursor))[:count]:
            assert event.phase == "opened" or event.incident in known
            (known.discard if event.phase == "resolved" else known.add)(event.incident)
            cursor = event.cursor
    assert known == log.open.keys()


def test_a_cursor_that_a_crash_lost_is_not_mistaken_for_a_later_one():
    log = EventLog("first")
    saved = log.saved()
    lost = change(log, "a", False).cursor
    log = EventLog("second", saved)
    change(log, "b", False)
    with pytest.raises(CursorExpired):
        log.after(lost)


def test_the_oldest_cursor_is_valid_until_an_event_after_it_is_dropped():
    log = EventLog("run")
    start = log.cursor
    for _ in range(KEPT_EVENTS):
        change(log, "a", True)
    assert len(log.after(start)) == KEPT_EVENTS
    change(log, "a", True)
    with pytest.raises(CursorExpired):
        log.after(start)


@given(st.text() | st.from_regex(r"run-\d{1,30}(-open)?", fullmatch=True))
def test_any_other_text_is_expired(cursor):
    log = EventLog("run")
    change(log, "a", False)
    if cursor.removesuffix("-open") not in ("run-0", "run-1"):
        with pytest.raises(CursorExpired):
            log.after(cursor)


def test_the_history_says_when_events_were_dropped_or_missed():
    log, now_ns = EventLog("run"), 5000 * SECOND
    log.note_current(SECOND)
    for second in range(10, 10 + KEPT_EVENTS // 2 + 1):
        assert log.history(now_ns, 4995).missing_before_ns is None
        for phase in (Phase.OPENED, Phase.RESOLVED):
            log.add(Event("", "a", phase, Kind.HOST_DOWN, since_ns=second * SECOND, time_ns=second * SECOND))
    assert log.history(now_ns, 4995).missing_before_ns == 10 * SECOND + 1
    assert log.history(now_ns, 4989).missing_before_ns is None
    log.note_gap()
    log.note_current(4000 * SECOND)
    assert log.history(now_ns, 4989).missing_before_ns == 4000 * SECOND


def test_an_opening_with_an_early_date_hides_no_resolution_from_the_history():
    log = EventLog("run")
    log.add(Event("", "a", Phase.OPENED, Kind.HOST_DOWN, since_ns=SECOND))
    log.add(Event("", "a", Phase.RESOLVED, Kind.HOST_DOWN, since_ns=SECOND, time_ns=95 * SECOND))
    log.add(Event("", "b", Phase.OPENED, Kind.HOST_LEFT, since_ns=50 * SECOND))
    assert [each.time_ns // SECOND for each in log.history(100 * SECOND, 10).events] == [1, 95, 50]
