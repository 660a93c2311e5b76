import bz2
import gzip
import json
import lzma
import re
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from huygens._history import Stop
from huygens._units import MS, SECOND, US
from support.histories import NOON, run_cli, seconds, write_history


def audit(folder, *flags):
    result = run_cli(
        "audit", folder, *(flags if "--preset" in flags else ("--tolerance=100us", *flags)), "--json"
    )
    report = json.loads(result.stdout)
    assert result.exit_code == (not report["passes"])
    return report


def spans(found):
    return [
        ((each["start_ns"] - NOON) / SECOND, (each["end_ns"] - NOON) / SECOND, *each["causes"])
        for each in found
    ]


def test_every_excursion_and_gap_is_listed(tmp_path):
    write_history(tmp_path, "well", seconds(0, 100))
    first = (
        seconds(0, 3, state="starting", utc_bound_ns=None)
        + seconds(3, 20)
        + seconds(20, 25, 0, "holdover", 90 * US)
    )
    first += seconds(25, 30, 0, "holdover", 400 * US) + seconds(30, 40) + seconds(40, 45, utc_bound_ns=None)
    write_history(
        tmp_path,
        "ill",
        [*first, *seconds(45, 50), Stop()],
        seconds(52, 60),
        seconds(70, 72, 0, "unsynced") + seconds(72, 80),
    )
    ill, well = audit(tmp_path)["hosts"]
    assert (well["passes"], well["proven_ns"], ill["passes"], ill["proven_ns"]) == (
        True,
        100 * SECOND,
        False,
        53 * SECOND,
    )
    assert spans(ill["excursions"]) == [
        (0, 3, "starting"),
        (25, 30, "over the tolerance", "holdover"),
        (40, 45, "no traceable reference"),
        (70, 72, "unsynced"),
    ]
    assert spans(ill["gaps"]) == [
        (50, 52, "huygensd was stopped"),
        (60, 70, "no record"),
        (80, 100, "no record"),
    ]
    assert ill["clocks"]["mesh"]["excursions"][1]["worst_ns"] == 400 * US
    assert ill["excursions"][1]["worst_ns"] == 400 * US + 50
    assert len(audit(tmp_path, "--preset", "mifid2-1ms")["hosts"][0]["excursions"]) == 3
    assert audit(tmp_path, "--since=2026-03-01T13:00:04+01:00", "--until=2026-03-01 12:00:24")["passes"]
    assert re.search(
        r"excursion +both +2026-03-01T12:00:25.000Z .* 400 us",
        run_cli("audit", tmp_path, "--tolerance=100us").stdout,
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--since=2026-03-01"],
        ["--since=1970-01-01"],
        ["--until=2026-03-02"],
        ["--since=2027-01-01"],
        ["--since=2020-01-01", "--until=2020-01-02"],
    ],
)
def test_time_without_a_record_never_passes(tmp_path, flags):
    write_history(tmp_path, "h1", seconds(0, 10))
    assert not audit(tmp_path, *flags)["passes"]


def test_both_clocks_must_be_proven_and_the_one_that_fails_is_named(tmp_path):
    write_history(tmp_path, "h1", seconds(0, 10, offset_ns=250 * MS))
    write_history(tmp_path, "h2", seconds(0, 10))
    report = audit(tmp_path, "--preset", "mifid2-100us")
    assert (report["passes"], report["clock"], report["failed_clocks"]) == (False, "both", ["system"])
    assert [(each["failed_clocks"], each["proven_ns"]) for each in report["hosts"]] == [
        (["system"], 0),
        ([], 10 * SECOND),
    ]
    assert report["hosts"][0]["excursions"][0]["worst_ns"] == 250 * MS + 30 * US + 50
    result = run_cli("audit", tmp_path, "--preset=mifid2-100us", "--html", page := tmp_path / "report.html")
    for text in (result.stdout, re.sub("<[^>]*>", " ", page.read_text())):
        assert "Not proven for the system clock on h1." in text
        assert re.search(r"h1 +mesh +pass .*\s+h1 +system +FAIL .* 250 ms", text)
        assert re.search(r"excursion +system +2026", text)
    assert audit(tmp_path, "--tolerance=251ms")["passes"]


def test_one_clock_can_be_audited_alone(tmp_path):
    write_history(tmp_path, "h1", seconds(0, 10, offset_ns=20 * MS))
    report = audit(tmp_path, "--clock=mesh")
    assert (report["passes"], "up to 20.0 ms from UTC" in report["warnings"][0]) == (True, True)
    (host,) = audit(tmp_path, "--clock=system")["hosts"]
    assert (host["failed_clocks"], list(host["clocks"])) == (["system"], ["system"])
    assert audit(tmp_path, "--clock=system", "--preset", "cat-50ms")["passes"]


def test_each_clock_has_its_own_excursions(tmp_path):
    write_history(tmp_path, "h1", seconds(0, 4, MS) + seconds(4, 6, MS, utc_bound_ns=None) + seconds(6, 9))
    (host,) = audit(tmp_path)["hosts"]
    mesh, system = host["clocks"].values()
    assert (spans(mesh["excursions"]), mesh["proven_ns"]) == ([(4, 6, "no traceable reference")], 7 * SECOND)
    assert spans(system["excursions"]) == [(0, 6, "over the tolerance", "no traceable reference")]
    assert (host["excursions"], host["proven_ns"]) == (system["excursions"], 3 * SECOND)
    assert "Not proven for either clock on h1." in run_cli("audit", tmp_path, "--tolerance=100us").stdout


def test_any_line_edited_removed_doubled_or_moved_is_found(tmp_path):
    paths = write_history(tmp_path, "h1", seconds(0, 3), seconds(3, 6), seconds(6, 9))
    anchor = "--anchor=" + audit(tmp_path)["hosts"][0]["head"]
    assert audit(tmp_path, anchor)["passes"]
    for path in paths:
        lines = (whole := path.read_bytes()).splitlines(keepends=True)
        for index, line in enumerate(lines):
            edited = (
                line.replace(b"30000", b"20000").replace(b"gps-1", b"gps-2").replace(b"a-boot", b"b-boot")
            )
            for changed in ([edited], [], [line, line], [lines[index - 1]]):
                path.write_bytes(b"".join([*lines[:index], *changed, *lines[index + 1 :]]))
                report = audit(tmp_path, anchor)
                assert report["hosts"][0]["breaks"] or report["warnings"], (path, index, changed)
                assert not report["passes"]
        path.write_bytes(whole)
    paths[1].unlink()
    assert "files are missing" in audit(tmp_path)["hosts"][0]["breaks"][0]["why"]


def test_copies_as_people_keep_them(tmp_path):
    paths = write_history(tmp_path / "a", "h1", seconds(0, 3), seconds(3, 6))
    clean = audit(tmp_path)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    paths[0].with_suffix(".history.gz").write_bytes(gzip.compress(paths[0].read_bytes()))
    paths[0].unlink()
    paths[1].write_bytes(paths[1].read_bytes().replace(b"\n", b"\r\n"))
    assert audit(tmp_path / "a") == audit(tmp_path) == clean


@pytest.mark.parametrize(
    ("suffix", "pack"), [(".xz", lzma.compress), (".bz2", bz2.compress), (".txt", bytes)]
)
def test_a_history_is_known_by_its_content(tmp_path, suffix, pack):
    write_history(tmp_path, "h1", seconds(0, 9))
    (path,) = write_history(tmp_path, "h2", seconds(0, 5) + seconds(5, 9, utc_bound_ns=MS))
    path.with_suffix(suffix).write_bytes(pack(whole := path.read_bytes()))
    path.write_bytes(whole[:500])  # a partial copy, without the excursion
    assert spans(audit(tmp_path)["hosts"][1]["excursions"]) == [(5, 9, "over the tolerance")]


def test_a_linked_folder_is_judged(tmp_path):
    write_history(tmp_path / "copies", "h1", seconds(0, 9))
    write_history(tmp_path, "h2", seconds(0, 9))
    (tmp_path / "copies/h2").symlink_to(tmp_path / "h2")
    (tmp_path / "h2/loop").symlink_to(tmp_path / "copies")
    assert [each["name"] for each in audit(tmp_path / "copies")["hosts"]] == ["h1", "h2"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rack/h2/", None),
        ("rack/h2/00000001-2026-03-01.history", b""),
        ("rack/h2/00000001-2026-03-01.history.lz4", b"\x04\x22\x4d\x18"),
        ("rack/h2/rsync.log", b"Permission denied"),
        ("rack/h2.tar.gz", b"h2/"),
        ("rack/h2.history", b""),
        ("rack/h2/00000001-2026-03-01.history.gz", b""),
        ("rack/h2/00000001-2026-03-01.history.gz", b"\x1f\x8b\x08"),
    ],
)
def test_what_was_given_and_not_judged_fails_by_name(tmp_path, name, content):
    write_history(tmp_path / "rack", "h1", seconds(0, 9))
    (tmp_path / "rack/h1/notes").mkdir()
    (tmp_path / "rack/h1/a.history.sha256").write_text("0")
    (tmp_path / "README").write_text("Copies for March")
    assert audit(tmp_path)["passes"]
    path = tmp_path / name
    (path if content is None else path.parent).mkdir(exist_ok=True)
    if content is not None:
        path.write_bytes(content)
    report = audit(tmp_path)
    assert (report["passes"], "rack/h2" in report["warnings"][0]) == (False, True)


def test_a_folder_with_another_hosts_history_fails_by_name(tmp_path):
    write_history(tmp_path, "h1", seconds(0, 9))
    shutil.copytree(tmp_path / "h1", tmp_path / "h2")
    assert "h2 was not judged: it holds only the history of h1" in audit(tmp_path)["warnings"][0]


def test_copies_that_differ_fail(tmp_path):
    (path,) = write_history(tmp_path / "a", "h1", seconds(0, 9))
    lines = path.read_bytes().splitlines(keepends=True)
    path.with_suffix(".history.old").write_bytes(b"".join(lines[:4]).replace(b"30000", b"900000"))
    assert "differs from its copy" in audit(tmp_path)["hosts"][0]["breaks"][0]["why"]


def test_all_hosts_are_judged_over_one_period(tmp_path):
    for host, first, last in (("all", 0, 60), ("early", 0, 20), ("late", 30, 60)):
        write_history(tmp_path, host, seconds(first, last))
    report = audit(tmp_path)
    assert [spans(each["gaps"]) for each in report["hosts"]] == [
        [],
        [(20, 60, "no record")],
        [(0, 30, "no record")],
    ]
    assert "early, late begins later or ends earlier" in report["warnings"][0]


@pytest.mark.parametrize(
    "since", ["2026-03-01 13:00:04 CET", "2026-03-01 09:00:04 -03", "2026-03-01T13:00:04[Europe/Berlin]"]
)
def test_the_period_is_in_the_zone_that_it_names(tmp_path, since):
    write_history(tmp_path, "h1", seconds(0, 9))
    assert audit(tmp_path, "--since", since)["hosts"][0]["since_ns"] == NOON + 4 * SECOND


def test_the_report_fetches_nothing_and_keeps_names_as_text(tmp_path):
    (path,) = write_history(
        tmp_path / "<script>alert(1)\x1b", "h1", seconds(0, 5) + seconds(5, 9, utc_bound_ns=MS)
    )
    path.write_bytes(path.read_bytes().replace(b"30000", b"20000", 1))
    result = run_cli("audit", tmp_path, "--tolerance=100us", "--html", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "\x1b" not in result.stdout
    assert not re.search(r"<script|src=|href=|url\(|http:", page)
    assert all(
        each in page for each in ("&lt;script&gt;", '<rect class="excursion" x=', "not a certification")
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "either --tolerance"),
        (["--tolerance=100"], "with its unit"),
        (["--tolerance=1ms", "--since=yesterday"], "such as 2026-03-01"),
        (["--tolerance=1ms", "--since=2026-13-01"], "such as 2026-03-01"),
        (["--tolerance=1ms", "--since=2026-03-01 IST"], "IST, which names more than one zone"),
        (["--tolerance=1ms", "--anchor=abc"], "64 hex digits"),
        (["--tolerance=1ms", "absent"], "No such file"),
        (["--tolerance=1ms", __file__], "is not a history file"),
        (["--tolerance=1ms", "--html=absent/report.html"], "cannot be written"),
    ],
)
def test_wrong_use_names_its_cause(tmp_path, arguments, words):
    write_history(tmp_path, "h1", seconds(0, 3))
    result = run_cli("audit", tmp_path, *arguments)
    assert (result.exit_code, words in result.stderr) == (2, True)


@settings(max_examples=100)
@given(st.integers(0, 900), st.binary(min_size=1, max_size=8), st.integers(0, 9))
def test_damage_anywhere_is_never_a_pass(tmp_path_factory, place, noise, lost):
    folder = tmp_path_factory.mktemp("damage")
    first, _ = write_history(folder, "h1", seconds(0, 5), seconds(5, 8))
    whole = first.read_bytes()
    first.write_bytes(changed := whole[:place] + noise + whole[place + lost :])
    result = run_cli("audit", folder, "--tolerance=1ms", "--html", folder / "report.html")
    assert result.exit_code or changed.replace(b"\r", b"") == whole
