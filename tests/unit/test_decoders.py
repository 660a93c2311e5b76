"""Every decoder takes arbitrary bytes, and either reads them or refuses them in its own words."""

import asyncio
import contextlib
import socket
import zlib

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import huygens
from huygens._config import load_config
from huygens._errors import ConfigError
from huygens._incidents import headline
from huygens._keys import read_keys
from huygens._units import SECOND
from huygens.client import _requests, _stamp, _stream
from huygens.core.incidents.replica import Replica
from huygens.core.interval import Interval
from huygens.core.protocol import messages, wire
from huygens.core.protocol.rows import PROBE
from huygens.core.queries import answers
from huygens.linux import _native
from huygens.linux.page_writer import PageWriter
from huygensd.api import http
from huygensd.storage.state import StateFiles
from huygensd.storage.step_state import StepState
from support.exchange import End, converse, forged
from support.samples import FOLDER, MEMBER, hex_lines

NOW = huygens.Time(1_800_000_000 * SECOND, 1, 2, 0, 0, None, huygens.State.SYNCED, "0123456789abcdef")


@st.composite
def damaged(draw, *originals):
    """Noise alone seldom passes a first check, so this also splices it into what is valid."""
    data = draw(st.sampled_from([b"", *originals]))
    for _ in range(draw(st.integers(1, 3))):
        place, noise = draw(st.integers(0, len(data))), draw(st.binary(max_size=8 if data else 200))
        data = data[:place] + noise + data[place + draw(st.sampled_from([0, 1, len(noise), len(data)])) :]
    return data


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("decoders")


@given(damaged(*hex_lines("datagrams-1.hex")))
def test_datagrams(datagram):
    end = End(2)
    end.receive([datagram])
    assert end.heard == []
    assert sum(end.rejected.values()) == (datagram != hex_lines("datagrams-1.hex")[0])


@given(damaged(*hex_lines("messages-1.hex")))
def test_messages(data):
    with contextlib.suppress(wire.Rejected):
        message = messages.decode(data)
        assert messages.decode(messages.encode(message)) == message


@given(st.binary(min_size=32, max_size=320))
def test_probes(data):
    one, other = End(1), End(2)
    one.send(messages.Answer(1, "ok"))
    converse(one, other)
    probes = np.frombuffer(data, PROBE, len(data) // 32)
    assert forged(other.transport.session_to(other.route), probes) == list(range(len(probes)))


PATH = messages.Path("a", "b", "default", 1, 2, 3, 4, 5, 6, 0.5, 8, 4, 9, 1)
ANSWERS = PATH, (1, ["a"]), [("b", 1, messages.encode([PATH]))], [(MEMBER, 1, True, None)]


@given(
    damaged(*map(messages.encode, ANSWERS)),
    st.sampled_from([answers.read_path, answers.read_hosts, answers.read_paths, answers.read_members]),
    st.booleans(),
)
def test_answers(data, read, compress):
    with contextlib.suppress(huygens.Unavailable):
        assert isinstance(read(zlib.compress(data) if compress else data), huygens.Delay | tuple | list)


@given(damaged(_stamp.pack(NOW)))
def test_stamps(header):
    elapsed = _stamp.elapsed(header, NOW)
    assert elapsed is None or (header[:4], header[8:16]) == (b"Hs\x01\x01", bytes.fromhex(NOW.timescale))


@given(damaged((FOLDER / "huygens.toml").read_bytes(), (FOLDER / "key-1").read_bytes()))
def test_configuration_and_key_files(folder, data):
    (folder / "file").write_bytes(data)
    for read in (load_config, read_keys):
        try:
            assert read(folder / "file")
        except ConfigError as error:
            assert str(error).startswith(f"{folder}/file: ")  # noqa: PT017 (either outcome is right)


@given(damaged((FOLDER / "state-1.json").read_bytes()))
def test_state_files(folder, data):
    (folder / "state.json").write_bytes(data)
    members = list(StateFiles(folder).load().members)
    assert msgspec.msgpack.decode(messages.encode(members), type=list[tuple[messages.Member, int]]) == members


@given(damaged((FOLDER / "incidents-1.json").read_bytes()))
def test_incident_files(folder, data):
    (folder / "incidents.json").write_bytes(data)
    replica = Replica(2, StateFiles(folder).load()[3], lambda raw_ns: raw_ns, Interval())
    assert replica.events.after(replica.events.cursor) == []
    assert all(headline(each) for each in replica.events.open_incidents())
    if replica.log.leader:
        assert messages.decode(
            messages.encode(replica.log.update_after(messages.Position(), from_leader=True))
        )


@given(damaged((FOLDER / "joined-1.json").read_bytes()))
def test_records_of_joined_timescales(folder, data):
    async def timescales():
        return StepState(folder, folder).timescales

    (folder / "joined.json").write_bytes(data)
    assert asyncio.run(timescales()) == []  # at best it is another boot's


@settings(max_examples=100)
@given(st.binary(min_size=16, max_size=16), st.binary(min_size=8, max_size=256), st.integers(-1, 1 << 63))
def test_pages(folder, counts, body, system_ns):
    (folder / "page").unlink(missing_ok=True)
    PageWriter(folder).close()
    with (folder / "page").open("r+b") as file:
        file.seek(48)
        file.write(counts + (body * (_native.PAGE_SIZE // len(body)))[: _native.PAGE_SIZE - 64])
    with huygens.Client(folder) as client:
        for call in (client.now, lambda: client.convert(system_ns)):
            with contextlib.suppress(huygens.HuygensError):
                assert call().state in list(huygens.State)
        assert len(client.stamp()) == huygens.STAMP_SIZE
    last = PageWriter(folder).last_segment()
    assert last is None or last.bound_at(last.start_ns) > 0


@given(damaged(_requests.delay("a", "b", None, 10, 3).connection().request))
def test_http_requests(data):
    async def handler(target):
        return http.plain(200, target)

    async def talk():
        ours, theirs = socket.socketpair()
        with ours:
            ours.sendall(data)
            ours.shutdown(socket.SHUT_WR)
            reader, writer = await asyncio.open_connection(sock=theirs)
            await http._Server(handler).serve_request(reader, writer)
            writer.close()
            await writer.wait_closed()
            return ours.recv(1 << 16)

    assert asyncio.run(talk())[:10] in (b"", b"HTTP/1.1 2", b"HTTP/1.1 4", b"HTTP/1.1 5")


@given(
    damaged(
        b'HTTP/1.1 200 OK\r\n\r\n{"name":"a","state":"synced"}',
        b'HTTP/1.1 200 OK\r\n\r\n[{"src":"a"},7]',
        b'HTTP/1.1 404 No\r\n\r\n{"error":"UnknownHost","message":"no"}',
        b"HTTP/1.1 500 No\r\n\r\n[1]",
    ),
    st.sampled_from([_requests.status(), _requests.delays(), _requests.peers()]),
)
def test_http_responses(data, request):
    with contextlib.suppress(huygens.HuygensError):
        assert isinstance(request.result(request.connection(), data), huygens.Status | list)


@given(
    damaged(
        b"HTTP/1.1 200 OK\r\n\r\n"
        b'{"cursor":"a-1","incident":"b","phase":"opened","kind":"new"}\n{"heartbeat":1}\n',
        b'HTTP/1.0 410 No\r\n\r\n{"error":"CursorExpired","message":"no"}\n',
        b'HTTP/1.0 200 OK\r\n\r\n["incident"]\n"error"\n7\n',
    ),
    st.integers(1, 50),
)
def test_streams(data, step):
    stream = _stream.Stream(None, None)
    with contextlib.suppress(huygens.HuygensError):
        for start in range(0, len(data), step):
            assert all(isinstance(each, huygens.Event) for each in stream.take(data[start : start + step]))
