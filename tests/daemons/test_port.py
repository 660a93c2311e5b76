"""The daemon's UDP port, on loopback."""

import contextlib
import socket

import numpy as np

from huygens._config import Endpoint
from huygens.core.protocol import wire
from huygens.core.protocol.rows import PROBE, RECORD
from huygens.linux.sockets import Port
from support.daemons import eventually, free_port

UDP_SEGMENT = 103


def test_a_train_that_arrives_as_one_datagram_is_still_three_probes():
    """On loopback a segmented send stays whole until a socket is chosen for it, as after GRO."""
    size, listen, sequences = PROBE.itemsize, Endpoint("127.0.0.1", free_port()), []
    probes = (wire.header(wire.DatagramKind.PROBE) + each.to_bytes(12) for each in range(wire.TRAIN_LENGTH))

    def arrived():
        records = np.frombuffer(port.drain().records, RECORD)
        sequences.extend(records["sequence"][records["event"] == wire.RecordKind.ARRIVED].tolist())
        return sequences

    with contextlib.closing(Port(listen)) as port, socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.setsockopt(socket.SOL_UDP, UDP_SEGMENT, size)
        sock.sendto(b"".join(each.ljust(size, b"\0") for each in probes), listen)
        eventually(lambda: arrived() == [0, 1, 2], 5)
        assert port.receive(1) == []
