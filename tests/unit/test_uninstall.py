"""What `huygens uninstall --purge` deletes."""

from huygens.cli.install.host import purge_folders


def test_all_but_the_history_goes_and_no_link_is_followed(tmp_path):
    for name in ("etc/key", "state/state.json", "state/old/file", "state/history/day", "elsewhere/file"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "state/link").symlink_to(tmp_path / "elsewhere")
    purge_folders([tmp_path / "etc", tmp_path / "state"], tmp_path / "state/history")
    left = {str(each.relative_to(tmp_path)) for each in tmp_path.rglob("*")}
    assert left == {"state", "state/history", "state/history/day", "elsewhere", "elsewhere/file"}
