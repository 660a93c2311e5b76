"""Finished days are compressed, and nothing is deleted early, out of order or unannounced."""

import gzip
import json
import lzma
import os
import shutil
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from huygens._units import DAY, SECOND
from huygens.analysis import histories
from huygensd.storage import history_folder
from huygensd.storage.history import Files
from huygensd.storage.retention import Retention
from huygensd.storage.tuning import STORAGE
from support import samples
from support.daemons import eventually
from support.histories import CONTEXT, NOON, run_cli, seconds, write_history


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(history_folder, "_PAUSE_S", 0)
    return tmp_path / "h1"


def day(number, length_s=2):
    return seconds(0, length_s, start_ns=NOON + number * DAY)


def write(folder, *days, length_s=2):
    return write_history(folder.parent, "h1", *(day(each, length_s) for each in days))


def numbers(folder):
    return [each.number for each in history_folder.listing(folder)]


def audited(folder):
    (host,) = json.loads(run_cli("audit", folder, "--tolerance=1ms", "--json").stdout)["hosts"]
    return host


def is_one_chain(folder):
    host = audited(folder)
    return not host["breaks"] and not any("new chain" in each for each in host["notes"])


def pack(path, suffix=".gz", compress=gzip.compress):
    """As a user does."""
    (packed := path.with_name(path.name + suffix)).write_bytes(compress(path.read_bytes()))
    path.unlink()
    return packed


def disk(monkeypatch, total, free=1 << 30):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=total, free=free))


def deletions(caplog):
    return [each.args[0] for each in caplog.records if each.name == "huygensd.storage.retention"]


def test_files_rotate_at_midnight_and_all_but_todays_are_compressed(folder):
    paths = write_history(folder.parent, "h1", day(0) + day(1) + day(2), day(2))
    contents, before = [each.read_bytes() for each in paths], audited(folder)
    assert Retention(folder, 1827, 20).apply() == (None, None)
    paths = sorted(folder.iterdir())
    assert [each.name[7:] for each in paths] == [
        "1-2026-03-01.history.gz",
        "2-2026-03-02.history.gz",
        "3-2026-03-03.history",
        "4-2026-03-03.history",
    ]
    assert [gzip.decompress(each.read_bytes()) for each in paths[:2]] == contents[:2]
    assert audited(folder) == before


def test_the_oldest_days_go_and_each_is_logged(folder, caplog):
    paths = write(folder, 0, 0, 1, 2, 3, 4)
    Retention(folder, 2, None).apply()
    assert (numbers(folder), deletions(caplog)) == ([4, 5, 6], [each.name for each in paths[:3]])
    assert is_one_chain(folder)


@pytest.mark.parametrize(
    ("days", "kept"),
    [
        ([0, 1, 2, -20513], [1, 2, 3, 4]),  # a start in 1970
        ([0, 1, -20513, 1, 2], [1, 2, 3, 4, 5]),
        ([-20513, 0, -20513, 1, -20513, 2, 3], [4, 5, 6, 7]),
        ([0, 1, 2, 9000], [2, 3, 4]),
        ([0, 1, 9000, 9001, 9002, 2], [1, 2, 3, 4, 5, 6]),
        ([9000, 0, 1, 2, 3], [3, 4, 5]),
    ],
)
def test_starts_with_a_wrong_date_neither_wipe_the_history_nor_keep_it_for_ever(folder, days, kept):
    write(folder, *days)
    Retention(folder, 2, None).apply()
    assert numbers(folder) == kept


@pytest.mark.parametrize("step_days", [1, 400])
def test_a_clock_that_is_stepped_repeatedly_deletes_nothing(folder, step_days):
    steps = [replace(day(2 + n * step_days)[0], step_ns=step_days * DAY) for n in range(1, 11)]
    write_history(folder.parent, "h1", day(0) + day(1) + day(2) + steps)
    Retention(folder, 2, None).apply()
    assert numbers(folder) == list(range(1, 14))


def test_a_users_archives_stay_and_the_chain_after_them_is_not_cut(folder):
    paths = write(folder, *range(6))
    archive, others = pack(paths[1]), [folder / "notes.txt", folder / f"{paths[0].name}.bak"]
    for each in others:
        each.touch()
    assert str(archive) in Retention(folder, 1, None).apply().problem
    assert (audited(folder)["records"], is_one_chain(folder)) == (5 * 4, True)
    archive.rename(folder.parent / archive.name)
    assert Retention(folder, 1, None).apply().problem is None
    assert ([each.exists() for each in others], numbers(folder)) == ([True, True], [1, 5, 6])


def test_a_users_copy_is_not_overwritten_and_replaces_nothing(folder):
    path, _ = write(folder, 0, 1)
    whole = path.read_bytes()
    (copy := folder / f"{path.name}.gz").write_bytes(part := gzip.compress(whole[:400]))
    Retention(folder, 30, None).apply()
    assert (copy.read_bytes(), path.read_bytes(), is_one_chain(folder)) == (part, whole, True)


def test_the_chain_goes_on_from_a_gzipped_file(folder):
    for each in write(folder, 0, 1):
        pack(each)
    write(folder, 2)
    assert (numbers(folder), is_one_chain(folder)) == ([1, 2, 3], True)


def test_a_last_file_that_cannot_be_read_is_not_linked_past(folder):
    whole = (path := write(folder, 0, 1)[1]).read_bytes()
    pack(path, ".xz", lzma.compress)
    write(folder, 2)
    path.write_bytes(whole)
    host = audited(folder)
    assert (host["records"], host["breaks"], "new chain" in host["notes"][0]) == (3 * 4, [], True)


@pytest.mark.parametrize("is_moved", [False, True])
def test_nothing_is_lost_when_a_user_archives_the_file_being_written(folder, is_moved):
    files = Files(folder, "h1", "a-boot")
    assert files.append([CONTEXT, *seconds(0, 3)]) is None
    packed = pack(next(folder.iterdir()))
    if is_moved:
        packed.rename(folder.parent / packed.name)
    assert files.append(seconds(3, 6)) is None
    host = audited(folder.parent)
    assert (host["passes"], host["proven_ns"], host["notes"]) == (True, 6 * SECOND, [])


@pytest.mark.parametrize("step", ["fsync", "rename", "unlink"])
def test_a_crash_during_compression_loses_nothing(folder, monkeypatch, step):
    path, _ = write(folder, 0, 1)
    before, image = audited(folder), folder.with_name("image")

    def crash(*_):
        shutil.copytree(folder, image, dirs_exist_ok=True)
        raise KeyboardInterrupt

    real = getattr(os, step)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(
            os, step, lambda *args: real(*args) if step == "unlink" and args[0] != path else crash()
        )
        Retention(folder, 30, None).apply()
    assert audited(image) == before
    Retention(image, 30, None).apply()
    assert (sorted(each.suffix for each in image.iterdir()), audited(image)) == ([".gz", ".history"], before)


@pytest.mark.parametrize(("fault", "words"), [("full", "nearly full"), ("corrupt", "read back wrong")])
def test_a_file_stays_if_it_cannot_be_compressed(folder, monkeypatch, fault, words):
    paths = write(folder, 0, 1)
    if fault == "full":
        disk(monkeypatch, 1 << 40, free=4096)
    else:
        monkeypatch.setattr(os, "fsync", lambda descriptor: os.pwrite(descriptor, b"rot", 100))
    assert words in Retention(folder, 30, 20).apply().problem
    assert sorted(folder.iterdir()) == paths


def test_a_small_disk_is_quiet_then_warns_then_deletes_within_its_share(folder, monkeypatch, caplog):
    disk(monkeypatch, 5 * (limit := 25_000))
    story = []
    for number in range(60):
        write(folder, number)
        story.append((Retention(folder, 1827, 20).apply(), len(deletions(caplog))))
        assert sum(each.stat().st_size for each in folder.iterdir()) <= limit
    warned = [number for number, (outcome, _) in enumerate(story) if outcome.problem]
    deleted = next(number for number, (_, count) in enumerate(story) if count)
    assert warned == list(range(warned[0], deleted))
    assert STORAGE.warning_days - 1 <= len(warned) <= STORAGE.warning_days + 3
    assert "deleted in about 30 day" in story[warned[0]][0].problem
    assert all("max_disk_percent" in outcome.note for outcome, _ in story[deleted:])
    assert (numbers(folder), is_one_chain(folder)) == (list(range(story[-1][1] + 1, 61)), True)
    assert Retention(folder, 1827, 90).apply() == (None, None)


def test_a_share_that_holds_the_retention_is_never_mentioned(folder, monkeypatch):
    disk(monkeypatch, 5 * 10_000)
    for number in range(15):
        write(folder, number)
        assert Retention(folder, 10, 20).apply() == (None, None)


def test_a_disk_that_is_too_small_at_once_deletes_only_after_notice(folder, monkeypatch):
    write(folder, *range(20))
    for total in (40_000, 10_000):  # it shrinks, as a ZFS dataset does when its pool fills
        disk(monkeypatch, total)
        oldest = numbers(folder)[0]
        for _ in range(STORAGE.min_notice_days):
            assert "will be deleted" in Retention(folder, 1827, 20).apply().problem
            assert numbers(folder)[0] == oldest
            write(folder, numbers(folder)[-1])
        assert Retention(folder, 1827, 20).apply().problem is None
        assert numbers(folder)[0] > oldest


def test_a_copy_made_day_after_day_is_read_whole(folder, tmp_path):
    files, copy = Files(folder, "h1", "a-boot"), tmp_path / "copies"
    for number in range(3):
        records = day(number, 40)
        assert files.append([CONTEXT, *records[:35]]) is None
        Retention(folder, 30, None).apply()
        shutil.copytree(folder, copy, dirs_exist_ok=True)  # as `rsync -a` does
        assert files.append(records[35:]) is None
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    stale, whole = sorted(copy.iterdir())[:2]
    assert stale.stat().st_size > whole.stat().st_size
    assert audited(copy) == audited(folder)
    (log := tmp_path / "log").write_text("2026-03-01T12:00:38.5Z late in the day\n")
    assert json.loads(run_cli("merge", "--history", copy, f"h1={log}", "--json").stdout)["bound_ns"] == 10_050
    Retention(copy, 30, None).apply()  # as if the host were restored from it
    assert (audited(copy), stale.exists()) == (audited(folder), False)


def test_a_file_may_be_compressed_while_an_audit_runs(folder):
    write(folder, 0, 1)
    first, _ = histories.find([folder], pytest.fail)["h1"]
    Retention(folder, 30, None).apply()
    assert len(list(histories.read(first, pytest.fail))) == 4


def test_the_samples_of_a_compressed_file_and_a_notice(folder, monkeypatch):
    shutil.copytree(samples.FOLDER / "history-1-compressed", folder)
    shutil.copy(samples.FOLDER / "retention-1.json", folder.with_name("retention.json"))
    assert audited(folder) == audited(samples.FOLDER / "history-1")
    write(folder, 1)
    disk(monkeypatch, 5000)
    assert Retention(folder, 1827, 20).apply().note
    assert numbers(folder) == [2]


def test_real_daemons_take_over_an_earlier_releases_history(fleet):
    daemons, today = fleet.on_loopback(4), (time.time_ns() - NOON) // DAY
    settings = {}, {"retention": "2d"}, {"retention": "0d"}, {"max_disk_percent": 1}
    folders = [each.folder / "state/history" for each in daemons]
    for daemon, history, folder in zip(daemons, settings, folders, strict=True):
        write_history(daemon.folder / "state", daemon.name, *map(day, range(today - 41, today - 1)))[
            0
        ].parent.rename(folder)
        daemon.settings["history"] = history
    untouched = sorted(folders[2].iterdir())
    # Sparse, and with a name that is taken, so that it is neither stored nor compressed.
    os.truncate(large := min(folders[3].iterdir()), shutil.disk_usage(large).total // 50)
    large.with_name(f"{large.name}.gz").touch()
    for daemon in daemons:
        daemon.start()
    eventually(lambda: "the oldest history will be deleted" in daemons[3].problems(), 40)
    eventually(lambda: len(list(folders[0].glob("*.gz"))) >= 40)
    eventually(lambda: daemons[1].log().count("history: deleted") >= 38)
    assert (numbers(folders[0])[0], numbers(folders[3])[0], sorted(folders[2].iterdir())) == (1, 1, untouched)
    assert "history" not in daemons[0].problems()
    assert all(map(is_one_chain, folders[:2]))
