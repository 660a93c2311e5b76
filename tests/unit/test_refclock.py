"""What `huygens install` and `uninstall` do to chronyd's configuration."""

import dataclasses
from pathlib import Path

import pytest

from huygens._config import Config
from huygens._errors import ConfigError
from huygens._units import US
from huygens.cli.install import refclock, units

CONFIG = Config(Path("huygens.toml"), (), Path(), "h1")
LINE = "refclock SOCK /run/chrony.huygens-100ms.sock refid HUYG poll 2 delay 0.2 prefer\n"


def test_it_goes_in_a_file_of_its_own_where_chronyd_reads_a_directory(tmp_path):
    main, own = tmp_path / "chrony.conf", tmp_path / "conf.d/huygens.conf"
    own.parent.mkdir()
    main.write_text(f"confdir {own.parent}\ninclude {main}\n")
    assert (refclock.add(main, CONFIG), refclock.add(main, CONFIG)) == ([own], [])
    assert own.read_text().endswith(LINE)
    assert (refclock.remove(main), own.exists()) == ([own], False)


def test_elsewhere_it_is_appended_and_all_else_is_left_as_it_was(tmp_path):
    main, text = (
        tmp_path / "chrony.conf",
        b"# Zo\xeb\n#refclock SOCK /x refid HUYG\nrefclock SOCK /gps refid GPS",
    )
    (tmp_path / "real").write_bytes(text)
    main.symlink_to("real")
    refclock.add(main, CONFIG)
    assert main.read_bytes().endswith(b"\n" + LINE.encode())
    refclock.remove(main)
    assert (main.read_bytes(), main.is_symlink()) == (text + b"\n", True)


@pytest.mark.parametrize(
    ("options", "updated"), [("", " delay 0.0005 prefer"), (" delay 1e-3 noselect", " noselect delay 0.0005")]
)
def test_a_line_written_by_hand_gets_the_allowance_and_keeps_its_options(tmp_path, options, updated):
    main, other = tmp_path / "chrony.conf", tmp_path / "mine.conf"
    main.write_text(f"include {tmp_path}/m*.conf\n")
    other.write_text(f"refclock SOCK /run/chrony.huygens.sock refid HUYG poll 2{options}\n")
    assert refclock.add(main, dataclasses.replace(CONFIG, chrony_allowance_ns=250 * US)) == [other]
    assert other.read_text() == f"refclock SOCK /run/chrony.huygens-250us.sock refid HUYG poll 2{updated}\n"


def test_the_drop_in_hands_over_the_socket_that_the_line_names():
    config = dataclasses.replace(CONFIG, chrony_allowance_ns=250 * US)
    assert '"/run/chrony.huygens-250us.sock"' in "".join(units.needed(config, "chrony", Path()).values())


def test_a_path_that_would_stop_chronyd_is_refused():
    with pytest.raises(ConfigError, match="chronyd cannot use"):
        refclock.check(dataclasses.replace(CONFIG, chrony_socket=Path("/run/a b")))
