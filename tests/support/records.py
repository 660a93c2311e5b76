"""Makes the probe thread's records, and the columns that a peer would send."""

import struct

import numpy as np

from huygens.core import _native
from huygens.core.protocol.messages import Column
from huygens.core.protocol.rows import RECORD
from huygens.core.protocol.wire import RecordKind

ROW = struct.Struct("<HI")


def records(kind, sequences, times_ns):
    rows = np.zeros(len(sequences), RECORD)
    rows["event"], rows["sequence"], rows["time_ns"] = kind, list(sequences), list(times_ns)
    return rows


def departures(sequences, times_ns):
    groups, _ = _native.group_departures(records(RecordKind.STAMPED, sequences, times_ns).tobytes())
    return b"".join(groups.values())


def arrivals(rows):
    return b"".join(_native.group_arrivals(rows.tobytes(), 0).values())


def column(sequences, times_ns):
    return Column(0, 0, b"".join(map(ROW.pack, sequences, times_ns)))


def stamps_in(sequence, time_ns, rows):
    return [(sequence + number, time_ns + ns) for number, ns in ROW.iter_unpack(rows)]


def probes_in(buffer):
    """Each with when it left, when it arrived, and its number."""
    return list(struct.iter_unpack("=3q", buffer.take_probes()))
