import bz2
import gzip
import json
import lzma
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from huygens._units import HOUR, MS, SECOND
from huygens.analysis.logs import order
from support.daemons import PROGRAMS
from support.histories import NOON, run_cli, seconds, write_history

AHEAD_NS = 20 * MS  # b's system clock
TWO = [NOON + 1_250_000_000, NOON + 2_500_000_000]
CSV = "time,level,message\n2026-03-01T12:00:01.250Z,INFO,one\n2026-03-01T12:00:02.500Z,INFO,two\n"
TEXT = "2026-03-01T12:00:01.250Z one\n2026-03-01T12:00:02.500Z two\n"


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    write_history(folder, "a", seconds(0, 100))
    write_history(folder, "b", seconds(0, 100, -AHEAD_NS))
    write_history(folder, "stepped", seconds(0, 10) + seconds(10, 30, 5 * SECOND))
    write_history(
        folder, "autumn", seconds(0, 4 * 3600, start_ns=1_792_882_800 * SECOND, each_s=600)
    )  # 2026-10-24T23:00Z
    return folder


@pytest.fixture
def merge(history, tmp_path):
    def run(*flags, name="log", **logs):
        for host, content in logs.items():
            (tmp_path / f"{host}.{name}").write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return run_cli(
            "merge", "--history", history, *(f"{host}={tmp_path}/{host}.{name}" for host in logs), *flags
        )

    return run


def entries(result):
    assert result.exit_code == 0, result.stderr
    return [{**json.loads(each), "file": None, "line": None} for each in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("first", "second", "flags"),
    [
        ("2026-03-01T13:00:01.250+01:00 one", "2026-03-01t06:30:02.500-0530 two", []),
        ("2026-03-01 12:00:01,250 - one", "2026-03-01 12:00:02,500 -12 two", ["--timezone=UTC"]),
        ("[2026-03-01 07:00:01.25] one", "[2026-03-01 07:00:02.5] two", ["--timezone=a=America/New_York"]),
        ("2026/03/01 13:00:01.250 +0100 one", "2026-03-01 12:00:02.500 UTC two", []),
        ("INFO [main] 2026-03-01T12:00:01.250Z one", "WARN 2026-03-01T12:00:02.500Z two", []),
        ('time="2026-03-01T12:00:01.250Z" msg=one', "ts=1772366402.5 msg=two", []),
        ("1772366401.250 one", "1772366402,500000000 two", []),
        ("1772366401250: one", "1772366402500000 two", []),
        (
            "01.03.2026 13:00:01,250 one",
            "3/1/2026 1:00:02.500 PM two".replace("3/1", "1/3"),
            ["--timezone=+01:00", "--date-order=dmy"],
        ),
        ('{"ts": 1772366401.250000000, "n": 1}', '{"ts": 1772366402500000000}', []),
        (
            '{"@timestamp": "2026-03-01T12:00:01.25Z", "due": "2026-04-01T00:00Z"}',
            '{"ts": 1.7723664025e9}',
            [],
        ),
        ('{"at": {"wall": 1772366401250}}', '{"at": {"wall": "1772366402500"}}', ["--time-field=at.wall"]),
        (
            '{"__REALTIME_TIMESTAMP": "1772366401250000", "MESSAGE": [255, 65]}',
            '{"__REALTIME_TIMESTAMP": "1772366409000000", "_SOURCE_REALTIME_TIMESTAMP": '
            '"1772366402500000", "MESSAGE": null}',
            [],
        ),
        ("Date;Time;What\n2026-03-01;12:00:01,250;one", "2026-03-01;12:00:02,500;two", ["--timezone=UTC"]),
        (
            "id,sent,filled\n7,1772366400.1,1772366401.25",
            "8,1772366400.2,1772366402.5",
            ["--time-field=filled"],
        ),
        ("time,qty,text\n1772366401250,7,one", "1772366402500,8,two, too", []),
        ("2026-03-01 12:00:01:250 one", "2026-03-01 12:00:02:500000 two", ["--timezone=UTC"]),
        ("2026-03-01 13:00:01.25 CET one", "2026-03-01 09:00:02.5 -03 two", ["--timezone=Asia/Tokyo"]),
        ("2026-03-01 17:30:01.25 IST one", "2026-03-01 17:30:02.5 IST two", ["--timezone=Asia/Kolkata"]),
        ("2026-03-01T14:00:01.25+0200: one", "2026-03-01T13:00:02.5[Europe/Berlin] two", ["--timezone=UTC"]),
        ("2026-03-01 12:00:01.25 one", "2026-03-01 12:00:02.5 WEST gateway is down", ["--timezone=UTC"]),
        ("2026-03-01 14:00:01.25 GMT+2 one", "2026-03-01 13:00:02.5 +0100 CET two", []),
        ("26/03/01 12:00:01.25 INFO one", "26/03/01 12:00:02.5 INFO two", ["--timezone=UTC"]),
        ("Time (EST),id\n2026-03-01 07:00:01.25,1772366409", "2026-03-01 07:00:02.5,1772366409", []),
        ("time,tz\n2026-03-01 07:00:01.25,EST", "2026-03-01 13:00:02.5,Europe/Berlin", ["--timezone=UTC"]),
        ("Time,What,Date\n12:00:01.25,one,2026-03-01", "12:00:02.5,two,2026-03-01", ["--timezone=UTC"]),
        ("2026-03-01T12:00:01.25Z one" + "\0" * 6 + "2026-03-01T12:00:02.5Z two", "", []),
        ("w 1 2026-03-01T12:00:01.25Z", "w 2 2026-03-01T12:00:02.5Z", [r"--pattern=w \d %t"]),
        (
            "at=01032026 120001250",
            "at=01032026 120002500",
            ["--pattern=at=%d%m%Y %H%M%S%f", "--timezone=UTC"],
        ),
        ("2026-03-01 14:00:01.25  +0200 one", "2026-03-01 13:00:02.5\tCET two", ["--timezone=UTC"]),
        ("2026-03-01 07:00:01.25 ET one", "2026-03-01 07:00:02.5 ET two", ["--timezone=America/New_York"]),
        ("Time UTC+2,id\n2026-03-01 14:00:01.25,1", "2026-03-01 14:00:02.5,2", ["--timezone=UTC"]),
        ("2026-03-01 01:00:01.25 p.m. one", "2026-03-01 01:00:02.5 p.m. two", ["--timezone=+01:00"]),
        (
            "2026-03-01 13:00:01.25 CET",
            "2026-03-01 13:00:02.5 CET",
            ["--pattern=(?i)%F %T", "--timezone=UTC"],
        ),
        (" [2026-03-01T12:00:01.25Z] one", " 10%|#| 1/10 [00:01<00:09]2026-03-01T12:00:02.5Z INFO two", []),
        ("1772366409 rows\n2026-03-01T12:00:01.25Z INFO one", "2026-03-01T12:00:02.5Z INFO two", []),
        ("[2026-03-01T12:00:01.25Z] one\n2026-03-01T03:00:00.5Z 1.5", "[2026-03-01T12:00:02.5Z] two", []),
        ("2026-03-01 12:00:01,25 a\n2026-03-01 03:00:00.5 1.5", "2026-03-01 12:00:02,5", ["--timezone=UTC"]),
        ("7,1772366401.25,one", "8,1772366402.5,two", ["--format=csv"]),
    ],
)
def test_each_way_to_write_a_time(merge, first, second, flags):
    assert [each["ns"] for each in entries(merge("--json", *flags, a=f"{first}\n{second}"))] == TWO


SAVED = {
    "a BOM": lambda text: b"\xef\xbb\xbf" + text.encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "NULs from logrotate": lambda text: "\0" * 5_000_000 + text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "a title": lambda text: "Exported from the gateway\n\n" + text,
    "a dated title": lambda text: "Report of 2026-03-02 09:00,,\n" + text,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n") + ",,\n" * ("," in text),
    "a comma before the fraction": lambda text: text.replace(".", ","),
    "both": lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
    "a zone": lambda text: text.replace("T12", "T21").replace("Z", "+09:00"),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize(
    ("text", "name"), [(CSV, "csv"), (CSV, "log"), (TEXT, "log")], ids=["csv", "unnamed", "text"]
)
def test_files_as_people_save_them(merge, text, name, how):
    clean = entries(merge("--json", name=name, a=text))
    assert [each["ns"] for each in clean] == TWO
    result = merge("--json", name=name, a=SAVED[how](text))
    assert entries(result) == clean
    assert ("left out 1 line" in result.stderr) == ("title" in how or how == "both")


def test_entries_stay_whole_and_their_text_stays_text(merge):
    trace = "one\nTraceback:\n\n  at 2026-03-01T12:00:09Z\nError: expired 2026-03-01T12:00:08Z \x1b[2J"
    logs = {"a": f"2026-03-01T12:00:01.250Z {trace}\n2026-03-01T12:00:03Z three".encode() + b"\xff\n"}
    logs["b"] = 'time,text\n1772366402.520,"two\n1772366409,still two"\n'
    texts = [each["text"] for each in entries(merge("--json", **logs))]
    assert texts == [trace, "text=two\n1772366409,still two", "three\\xff"]
    assert "\\x1b[2J" in merge(**logs).stdout


def test_neighbours_are_marked_where_bounds_or_resolution_cannot_decide(merge):
    a = "".join(
        f"17723664{each}\n" for each in ("01.000000 1", "02.000000 3", "02.000001 4", "04 7", "09.000000 9")
    )
    b = "".join(f"17723664{each}\n" for each in ("01.020025 2", "02.020015 5", "03.020000 6", "04.520000 8"))
    merged = entries(merge("--json", a=a, b=b))
    assert "".join(each["text"] + "~" * each["undecided"] for each in merged) == "12345~678~9"


def test_a_line_outside_the_history_is_kept_and_reported(merge):
    result = merge(b=TEXT + "2026-03-01T15:00:00.020Z late\n")
    assert result.stdout.splitlines()[-1] == "2026-03-01T15:00:00.000000000Z ? b late"
    assert "no bound for 1 of 3 entries, from line 3" in result.stderr


def test_a_broken_record_is_kept_and_reported(merge):
    result = merge(a='{"ts": 1772366401}\n{"ts": 1772366402,}\n{"ts": 1772366403}\n')
    assert (len(result.stdout.splitlines()), "above: 1, from line 2" in result.stderr) == (3, True)


def test_a_truncated_gzip_file_gives_what_it_has(merge):
    result = merge(
        a=gzip.compress("".join(f"1772366401.{each:06} x\n" for each in range(20_000)).encode())[:-9000]
    )
    assert len(result.stdout.splitlines()) > 10_000
    assert "truncated" in result.stderr


@pytest.mark.parametrize(
    ("logs", "flags", "cause", "settled_s"),
    [
        ({"stepped": "1772366404.0 a\n1772366409.0 b\n1772366406.0 c\n"}, [], "stepped back", 2),
        (
            {"autumn": "2026-10-25 01:50:00 a\n2026-10-25 02:50:00 b\n2026-10-25 02:10:00 c\n"},
            ["--timezone=Europe/Berlin"],
            "summer time",
            1200,
        ),
    ],
)
def test_a_time_that_occurred_twice(merge, logs, flags, cause, settled_s):
    refusal = merge(*flags, **logs)
    assert (refusal.exit_code, refusal.stdout) == (2, "")
    assert all(each in refusal.stderr for each in ("line 2", cause, "--repeated"))
    a, b, c = entries(merge("--json", "--repeated=in-order", *flags, **logs))
    assert (a["text"], c["text"], c["ns"] - b["ns"]) == ("a", "c", settled_s * SECOND)
    assert entries(merge("--json", "--repeated=last", *flags, **logs))[-1]["ns"] - b["ns"] in (
        5 * SECOND,
        HOUR,
    )


@pytest.mark.parametrize(
    ("logs", "flags", "words"),
    [
        (
            {"a": "2026-03-01 12:00:01 one"},
            [],
            "line 1: '2026-03-01 12:00:01' has no time zone. Add --timezone",
        ),
        ({"a": "01/03/2026 12:00:01Z one"}, [], "--date-order"),
        ({"a": "2026-03-29 02:30:00 one"}, ["--timezone=Europe/Berlin"], "never occurred"),
        (
            {"a": TEXT + "2026-02-30T12:00:01Z three"},
            [],
            "line 3: '2026-02-30T12:00:01Z' is not a valid time",
        ),
        ({"a": '{"sent": 1772366401, "filled": 1772366402}'}, [], "Choose with --time-field"),
        ({"a": CSV + "soon,INFO,three\n"}, [], "line 4: 'time' holds 'soon'"),
        ({"a": CSV}, ["--time-field=when"], "no column 'when'"),
        ({"a": "the lease ends at 2026-03-01T12:00:01Z"}, [], "no line has a time"),
        ({"a": "[   81.250000] eth0: up\n2026-03-01T12:00:01Z"}, [], "seconds since boot"),
        ({"a": CSV.replace("one", '"one')}, [], "line 2: a quote here is never closed"),
        ({"a": CSV.replace("2026-03-01T12:00:01.250Z", "soon")}, [], "line 2: 'time' holds 'soon'"),
        ({"a": "time,tz\n2026-03-01 07:00:01,Eastern"}, ["--timezone=UTC"], "'Eastern' is not a time zone"),
        ({"a": "12:00:01.250 INFO one"}, [], "have no date"),
        ({"a": "2026-03-01 06:00:01 CST one"}, ["--timezone=UTC"], "CST, which names more than one zone"),
        (
            {"a": "fill_time,created_at\n2026-03-01T12:00:01Z,2026-03-01T12:00:00Z"},
            [],
            "'fill_time' and 'created_at'",
        ),
        ({"a": "time,OrderID\n12:00:01,1772366401"}, [], "'time' holds '12:00:01'"),
        ({"a": '{"order": 1772366401}'}, [], "only 'order' may hold a time"),
        ({"a": '{"expires": "2026-03-01T12:00:01Z"}'}, [], "only 'expires' may hold a time"),
        ({"a": TEXT}, ["--pattern=%H:%M"], "it must hold %t"),
        ({"a": TEXT}, ["--pattern=(%t"], "not a regular expression"),
        ({"a": TEXT.replace("Z", "+05:00")}, [], "vouches for none"),
        ({"a": "x" * 5_000_000}, [], "longer than 4 MB"),
        ({"z": TEXT}, [], "no history of z"),
        ({"a": TEXT}, ["--timezone=Mars/Olympus"], "is not a time zone"),
        ({"a": TEXT}, ["--timezone=q=UTC"], "none of the hosts"),
        ({}, ["app.log"], "Name the host"),
        ({}, ["a=absent.log"], "No such file"),
    ],
)
def test_what_cannot_be_read_names_its_cause(merge, logs, flags, words):
    result = merge(*flags, **logs)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_date_at_the_start_of_a_message_line_is_no_entry(merge):
    result = merge("--json", a=TEXT + "2026-03-01 04:00:00 shard.bin\n1772366403 shard.bin\n")
    assert [each["ns"] for each in entries(result)] == TWO
    assert "unless --pattern matches them: 1, from line 3" in result.stderr
    assert "a.log as time-first" in result.stderr


def test_the_history_gives_the_year(tmp_path):
    def merge(*flags):
        return run_cli("merge", "--history", tmp_path, f"a={log}", "--timezone=UTC", "--json", *flags)

    new_year_ns, log = 1_798_761_600 * SECOND, tmp_path / "syslog"  # 2027
    log.write_text("Dec 31 23:59:58 a x: one\nJan  1 00:00:01 a x: two\nDec 31 23:59:59 a x: late\n")
    write_history(tmp_path / "now", "a", seconds(-9, 9, start_ns=new_year_ns))
    assert [(each["ns"] - new_year_ns) // SECOND for each in entries(merge())] == [-2, -1, 1]
    write_history(tmp_path / "before", "a", seconds(-9, 9, start_ns=new_year_ns - 365 * 24 * HOUR))
    assert "in 2025 and 2026. Add --year" in merge().stderr
    assert entries(merge("--year=2025"))[-1]["rfc3339"].startswith("2026-01-01")


def test_a_rotated_set_and_standard_input(history, tmp_path):
    (tmp_path / "app.log.10.gz").write_bytes(gzip.compress(b"2026-02-01T12:00:01Z 1\n"))  # before the history
    for name, number in (("app.log.2", 2), ("app.log.1", 3), ("app.log", 4)):
        (tmp_path / name).write_text(f"2026-03-01T12:00:01Z {number}\n")
    command = [PROGRAMS / "huygens", "merge", "--history", history, f"a={tmp_path}/app.log*", "b=-"]
    done = subprocess.run(command, input=gzip.compress(b"2026-03-01T12:00:05Z 5"), capture_output=True)
    assert [int(each.split()[-1]) for each in done.stdout.splitlines()] == [1, 2, 3, 4, 5]


def test_an_input_is_never_overwritten(merge, tmp_path):
    assert merge("-o", tmp_path / "a.log", a=TEXT).exit_code == 2
    assert (tmp_path / "a.log").read_text() == TEXT


def test_logs_out_of_order_and_larger_than_memory(merge, monkeypatch):
    monkeypatch.setattr(order, "_HELD_BYTES", 3000)
    ticks = [each * 7919 % 2000 for each in range(2000)]
    logs = {"a": "".join(f"1772366401.{2 * each:04} {2 * each}\n" for each in ticks)}
    logs["b"] = "".join(f"1772366401.{2 * each + 201:04} {2 * each + 1}\n" for each in ticks)
    assert [int(each["text"]) for each in entries(merge("--json", **logs))] == list(range(4000))


PIECES = [
    *CSV.replace(",", "\n,\n").splitlines(),
    '{"ts":',
    "1772366401",
    ".5",
    "}",
    '"',
    ";",
    " ",
    "\n",
    "\n",
    "\0",
    "-",
    "9",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=25), st.sampled_from(["log", "csv"]))
def test_any_file_is_read_or_refused(history, tmp_path_factory, pieces, name):
    path = tmp_path_factory.getbasetemp() / f"any.{name}"
    path.write_text("".join(pieces))
    result = run_cli("merge", "--history", history, f"a={path}")
    assert result.exit_code == 0 or result.stderr.startswith(f"huygens: {path}")
