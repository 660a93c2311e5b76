"""What an earlier release stored or sends still opens whole."""

import asyncio
import gzip
import shutil

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

import huygens
from huygens._config import load_config
from huygens._units import SECOND
from huygens.client import _stamp
from huygens.core.incidents.replica import Replica
from huygens.core.interval import Interval
from huygens.core.protocol import messages
from huygens.core.protocol.rows import PROBE
from huygens.linux.clocks import raw_ns
from huygens.linux.page_writer import PageWriter
from huygens.linux.run_dir import boot_id
from huygensd.storage.state import StateFiles
from huygensd.storage.step_state import StepState
from support import samples
from support.exchange import KEY, End, forged
from support.samples import NS, SEGMENT, TIMESCALE


def test_configuration_and_key():
    config = load_config(samples.FOLDER / "huygens.toml")
    assert (config.name, config.read_keys()) == ("gpu-017", (KEY,))


def test_messages():
    assert list(map(messages.decode, samples.hex_lines("messages-1.hex"))) == samples.MESSAGES


@pytest.mark.parametrize("message", samples.MESSAGES, ids=lambda message: type(message).__name__)
def test_a_later_releases_fields_are_skipped(message):
    fields = msgspec.msgpack.decode(messages.encode(message))
    assert messages.decode(messages.encode([*fields, {"new": [1]}])) == message


@pytest.mark.parametrize("is_padded", [False, True])
def test_datagrams(is_padded):
    (hello, welcome, sealed, probe, padded), end = samples.hex_lines("datagrams-1.hex"), End(2)
    end.receive([hello, padded if is_padded else sealed])
    assert (end.take(), end.heard) == ([welcome], samples.MESSAGES[-1:])
    assert not forged(end.transport.session_to(end.route), np.frombuffer(probe, PROBE))


def test_state(tmp_path):
    shutil.copy(samples.FOLDER / "state-1.json", tmp_path / "state.json")
    assert StateFiles(tmp_path).load()[:3] == (
        ((samples.MEMBER, 7 * SECOND),),
        (samples.MEMBER,),
        (("gpu-001", "rail0", (8000, 7000, True)),),
    )


def test_incidents(tmp_path):
    shutil.copy(samples.FOLDER / "incidents-1.json", tmp_path / "incidents.json")
    replica = Replica(2, StateFiles(tmp_path).load()[3], lambda raw_ns: raw_ns, Interval())
    assert replica.log.update_after(messages.Position(), from_leader=True) == samples.LOG_UPDATE
    (event,) = replica.events.after("0000000001-0")
    assert replica.events.open_incidents() == [event]
    assert (event.kind, event.host, event.direction, event.since_ns) == ("host_degraded", "gpu-002", "tx", NS)
    assert event.evidence["summary"] == samples.EVIDENCE["summary"]
    assert replica.events.history(NS + SECOND, 60) == huygens.IncidentHistory(
        [event], event.cursor, NS + SECOND
    )


@pytest.mark.parametrize(("silence_s", "is_dated"), [(1, True), (60, False)])
def test_an_older_leaders_resolution_is_dated_only_if_it_is_seen_at_once(silence_s, is_dated):
    replica, first = Replica(2, None, lambda raw_ns: NS + raw_ns, Interval()), samples.LOG_UPDATE
    replica.receive(0, None, first)
    resolved = replace(first.incidents[0], serial=4, resolution="recovered")
    reaches = messages.Position(first.reaches.term, 4)
    second = replace(first, base=first.reaches, reaches=reaches, latest=4, open=0, incidents=(resolved,))
    replica.receive(silence_s * SECOND, None, second)
    event = replica.events.saved().events[-1]
    assert (event.phase, event.time_ns) == ("resolved", NS + SECOND if is_dated else None)


def test_joined(tmp_path):
    async def timescales(boot):
        record = (samples.FOLDER / "joined-1.json").read_text()
        (tmp_path / "joined.json").write_text(record.replace("a-boot", boot))
        return StepState(tmp_path, tmp_path / "state").timescales

    assert asyncio.run(timescales("an-earlier-boot")) == []
    assert asyncio.run(timescales(boot_id())) == [TIMESCALE]


def test_stamp():
    now = huygens.Time(NS + 77, 40, 1000, 0, 0, None, huygens.State.SYNCED, f"{TIMESCALE:016x}")
    assert _stamp.elapsed(samples.hex_lines("stamp-1.hex")[0], now) == huygens.Elapsed(77, 50, 10_000)


def test_page(tmp_path):
    page = gzip.decompress((samples.FOLDER / "page-1.gz").read_bytes())
    (tmp_path / "page").write_bytes(page[:12] + boot_id().encode() + page[48:])
    before_ns, now, after_ns = raw_ns(), huygens.Client(tmp_path).now(), raw_ns()
    assert SEGMENT.ns_at(before_ns) <= now.ns <= SEGMENT.ns_at(after_ns)
    assert SEGMENT.utc_bound_at(before_ns) <= now.utc_bound_ns <= SEGMENT.utc_bound_at(after_ns)
    assert PageWriter(tmp_path).last_segment() == SEGMENT
