"""A reader that resumes from any cursor ends up with the open incidents, or is told that it cannot."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from huygens import CursorExpired, Event, Kind, Phase
from huygens._event_log import KEPT_EVENTS, EventLog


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
