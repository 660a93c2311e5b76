"""The layouts of what travels as rows of bytes, for those who read them as arrays."""

import numpy as np

from huygens.core.protocol.wire import FLOWS

PROBE = np.dtype([("header", "S4"), ("session", ">u4"), ("sequence", ">i8"), ("tag", ">u8", 2)])

# struct record of ext/probing/records.h
RECORD = np.dtype(
    {
        "names": ["time_ns", "event", "probe", "session", "sequence", "tag", "system_ns"],
        "formats": ["=i8", "=i8", PROBE, ">u4", ">i8", (">u8", 2), "=i8"],
        "offsets": [0, 8, 16, 20, 24, 32, 16],
    }
)

# One measured edge, at the instant of its report. Delays are the least ones, given that offset.
EDGE = np.dtype(
    [
        ("peer", "<i8"),
        ("epoch", "<i8"),
        ("offset_ns", "<i8"),
        ("slope_ppb", "<f8"),
        ("sigma_ns", "<f4"),
        ("slope_sigma_ppb", "<f4"),
        ("out_ns", "<f4"),
        ("out_age_s", "<f4"),
        ("in_ns", "<f4"),
        ("in_age_s", "<f4"),
    ]
)


# The flows of one inbound path, since the last report. A sweep is one probe on each.
CALM_FLOWS = np.dtype([("path", "<i8"), ("sweeps", "u1")])  # for a path whose other counts are all 0
FLOW_COUNTS = np.dtype(
    [
        *CALM_FLOWS.descr,
        ("lost", "u1", FLOWS),
        ("missed", "u1", FLOWS),  # in a row, up to now
        ("queued", "u1", FLOWS),  # of the last eight reports
        ("queue_ms", "<f2", FLOWS),
    ]
)
