"""The values behind tests/samples. A released sample never changes: a new version gets a new file."""

from pathlib import Path

from huygens._units import MS, SECOND
from huygens.core.clock.segment import Segment
from huygens.core.protocol import messages as m

FOLDER = Path(__file__).parents[1] / "samples"
NS = 1_800_000_000 * SECOND
TIMESCALE = 0x0123456789ABCDEF
MEMBER = m.Member("gpu-001", "a-boot", 4890, (("rail0", "10.8.0.1"), ("front", "fd00::1")))
LINE, SOLUTION_ID = m.Line(5 * SECOND, NS, 12e-6), m.SolutionId(TIMESCALE, NS, 5)
SEGMENT = Segment(
    SECOND, NS, 12e-6, 40, 200 * MS, 9000, 15e-6, 20, 1e-9, 4, 6 * SECOND, MS, 70, TIMESCALE, NS, 5, False
)
COLUMN = m.Column(300, 5 * SECOND, bytes(range(12)))
POSITION = m.Position(1 << 16, 3)
FINDING = m.LinkFinding(
    "gpu-002", "rail0", "quiet", 3, 2, True, True, False, ("loss",), 0.25, 9000, 8000, 70, 4, True
)
HEALTH = m.HealthReport("gpu-001", 11, 31, POSITION, True, True, False, 7, (FINDING,))
EVIDENCE = {"summary": "Zoë's fans", "observers": ("gpu-001",), "loss": 0.25, "delay_ns": 9000}
CASE = m.Incident(
    37, "host_degraded", 2, 3, NS, "gpu-002", "a-boot", None, "rail0", "tx", None, ("loss",), EVIDENCE
)
LOG_UPDATE = m.LogUpdate("gpu-001", True, m.Position(), POSITION, 3, 0, 1, (CASE,))
REPORT = m.Report(
    *(
        MEMBER,
        11,
        13,
        5 * SECOND,
        SOLUTION_ID,
        LINE,
        True,
        9000,
        m.Reference(0, LINE, 2000),
        b"",
        b"\x90",
        17,
    ),
    health=HEALTH,
)
TARGET = m.Target(SOLUTION_ID, LINE, 9000, 4 * SECOND, 15e-6, 20, 1e-9, 70)
MESSAGES = [
    m.Stamps(
        "gpu-001",
        "rail0",
        11,
        13,
        SECOND,
        303,
        COLUMN,
        COLUMN,
        False,
        m.ClockState(TIMESCALE, LINE, 20, 9000),
        0,
        True,
        tcp_blocked=True,
        mtu_probe=5,
    ),
    REPORT,
    m.Reply(
        *("gpu-001", "gpu-002", 19, True, True, False, 5, 23, ("a problem",), TARGET, (MEMBER,), 17),
        log_update=LOG_UPDATE,
    ),
    m.Forward(REPORT),
    m.Goodbye("gpu-001", 11, SOLUTION_ID),
    m.Query(29, m.PathQuestion("gpu-002", "gpu-001", None, 10 * SECOND, MEMBER)),
    HEALTH,
    LOG_UPDATE,
    m.Catchup(POSITION),
    m.Command(41, "drain", "gpu-002", "dcgm", "ECC errors", 60 * SECOND),
    m.MtuProbe("gpu-001", "rail0", 5),
    m.Answer(29, "ok", b"data"),
]


def hex_lines(name):
    return [bytes.fromhex(line) for line in (FOLDER / name).read_text().split()]
