"""Known instants, written as each program writes them and among misleading dates, all come back."""

import json
import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from huygens._units import SECOND, US
from huygens.analysis.logs.formats import FORMATS
from support.histories import run_cli, seconds, write_history

START = datetime(2026, 12, 31, 9, tzinfo=UTC)  # New Year falls in the logs, in every zone
SPAN_S = 86_400
ZONES = (
    "UTC",
    "Europe/Berlin",
    "America/Sao_Paulo",
    "Asia/Kolkata",
    "America/Los_Angeles",
    "Australia/Adelaide",
)
# The format's name, and a line for strftime.
WRITERS = [
    ("time-first", "%Y-%m-%d %H:%M:%S,%f INFO {}"),
    ("time-first", "%Y-%m-%d %H:%M:%S:%f {}"),
    ("time-first", "%Y-%m-%d %H:%M:%S.%f %Z [811] LOG:  {}"),
    ("time-first", "%Y-%m-%dT%H:%M:%S.%f%z: 41.007: {}"),
    ("time-first", "[%Y/%m/%d %H:%M:%S.%f %z] {}"),
    ("time-first", "%a %Y-%m-%d %H:%M:%S %Z host unit[1]: {}"),
    ("time-first", "%d-%b-%Y %H:%M:%S.%f INFO [main] {}"),
    ("time-first", "%a, %d %b %Y %H:%M:%S %z {}"),
    ("time-first", "%b %d, %Y %I:%M:%S %p {}"),
    ("time-first", "%d.%m.%Y %H:%M:%S,%f {}"),
    ("time-first", "%Y%m%dT%H%M%S.%f%z {}"),
    ("time-first", "EPOCH.%f {}"),
    ("level-first", "WARNING %Y-%m-%d %H:%M:%S,%f {}"),
    ("level-first", "INFO  [main] %Y-%m-%d %H:%M:%S,%f {}"),
    ("level-first", "I, [%Y-%m-%dT%H:%M:%S.%f #12]  INFO -- : {}"),
    ("klog", "I%m%d %H:%M:%S.%f    2210 sync.go:88] {}"),
    ("klog", "[E%-m%d %H:%M:%S.%f000 watchdog.cpp:60] {}"),
    ("klog", "W%Y%m%d %H:%M:%S.%f 12 main.cc:3] {}"),
    ("vllm", "INFO %m-%d %H:%M:%S [engine.py:3] {}"),
    ("nemo", "[NeMo I %Y-%m-%d %H:%M:%S trainer:9] {}"),
    ("ctime", "[%a %b %d %H:%M:%S.%f %Y] [core:error] {}"),
    ("ctime", "%a %b %e %H:%M:%S %Z %Y {}"),
    ("syslog", "%b %e %H:%M:%S host cron[7]: {}"),
    ("syslog", "%b %d %H:%M:%S.%f host kernel: {}"),
    ("rfc5424", "<34>1 %Y-%m-%dT%H:%M:%S.%f%z host app - - - {}"),
    ("access", '198.18.0.7 - ops [%d/%b/%Y:%H:%M:%S %z] "GET /?q={} HTTP/1.1" 200 9'),
    ("fix", "8=FIX.4.4\x019=61\x0135=D\x0160=20261231-01:02:03\x0152=%Y%m%d-%H:%M:%S.%f\x0158={}\x01"),
    ("logfmt", 'level=info msg="{}" ts=%Y-%m-%dT%H:%M:%S.%f%z'),
    ("auditd", "type=SYSCALL msg=audit(EPOCH.%f:12): {}"),
    ("quickfix", "%Y%m%d-%H:%M:%S.%f : 8=FIX.4.4|58={}"),
    ("absl", "E0000 00:00:EPOCH.%f 12 driver.cc:3] {}"),
    ("mysql-slow", "# Time: %Y-%m-%dT%H:%M:%S.%f%z"),
    ("level-first", "WARN  [2-pool[1]] %Y-%m-%d %H:%M:%S,%f {}"),
    ("json", '{{"instant": {{"epochSecond": EPOCH, "nanoOfSecond": "%f000"}}, "timezone": "{}"}}'),
    ("redis", "7:M %d %b %Y %H:%M:%S.%f * {}"),
    ("json", '{{"msg": "{}", "expires": "2027-01-01T00:00:00Z", "ts": EPOCH.%f}}'),
    ("json", '{{"t": {{"$date": "%Y-%m-%dT%H:%M:%S.%f%z"}}, "size": 1798761600, "msg": "{}"}}'),
    ("csv", '1798761600,%Y%m%d-%H:%M:%S.%f,"note: {}"'),
]
LABELS = (
    "",
    "",
    "[rank3]:",
    "[rank12]: ",
    " 3: ",
    "[default0]:[rank0]: ",
    "\x1b[31m",
    "web-1  | ",
    "(Worker rank=0 pid=7) ",
    "GPU-002: ",
    "198.18.0.2: ",
)
MISLEADING = (
    "2026-12-31 22:00:00",
    "2027-01-01T03:15:00.250Z",
    "Dec 31 18:30:00",
    "31/Dec/2026:12:00:01 +0200",
    "1798761600",
    "ts=1798761600.5",
    "I1231 10:00:01.250000",
)
CONTINUATIONS = "  at {}", "ValueError: the token ran out at {}", "Traceback, as of {}"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    write_history(folder, "a", seconds(0, SPAN_S, start_ns=int(START.timestamp()) * SECOND, each_s=3600))
    return folder


def test_every_format_has_a_writer():
    assert {each.name for each in FORMATS} <= {name for name, _ in WRITERS}


@pytest.mark.parametrize(("name", "writer"), WRITERS)
def test_known_instants_come_back(history, tmp_path, name, writer):
    for seed in range(6):
        rng = random.Random(f"{seed} {writer}")
        zone, lines, expected = rng.choice(ZONES), ["OrderID,SendingTime,Text"] * (name == "csv"), []
        for after_us in sorted(rng.sample(range(SPAN_S * 10**6), 30)):
            after_us -= after_us % 10**6 * ("%f" not in writer)
            instant = (START + timedelta(microseconds=after_us)).astimezone(
                UTC if "fix" in name else ZoneInfo(zone)
            )
            line = instant.strftime(writer).replace("EPOCH", str(int(instant.timestamp())))
            lines.append(
                rng.choice(LABELS) * (name != "csv") + line.format(f"until {rng.choice(MISLEADING)}")
            )
            expected.append((int(START.timestamp()) * SECOND + after_us * US, len(lines)))
            if name != "csv" and rng.random() < 0.3:
                lines.append(rng.choice(CONTINUATIONS).format(rng.choice(MISLEADING)))
        (log := tmp_path / "log").write_text("\n".join(lines))
        is_settled = "%z" in writer or ("%Z" in writer and zone in ("Europe/Berlin", "America/Sao_Paulo"))
        result = run_cli(
            "merge",
            "--history",
            history,
            f"a={log}",
            "--json",
            "--timezone",
            "Asia/Tokyo" if is_settled else zone,
        )
        found = [(each["ns"], each["line"]) for each in map(json.loads, result.stdout.splitlines())]
        assert (found, f"as {name}" in result.stderr) == (expected, True), (seed, zone, result.stderr)
