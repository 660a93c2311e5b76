"""`huygens simulate` and scenario files, as a person would use them."""

import contextlib
import json
import random

import pytest

from huygens._errors import ConfigError
from huygens.sim import scenario
from support import samples
from support.daemons import cli
from support.worlds import CALM_NS

SAMPLE = samples.FOLDER / "scenario-1.toml"
SHORT = "hosts = 3\nseconds = 10\nsettle_s = 8\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mine.toml"


def test_the_sample_with_every_key_runs():
    (score,) = json.loads(cli("simulate", SAMPLE, "--json").stdout)
    assert score["bound_violations"] == 0
    assert 0 < score["rms_ns"] < 1000


@pytest.mark.thorough
def test_a_built_in_scenario_can_be_copied_and_gives_the_same_figures(file):
    file.write_text(cli("simulate", "split", "--show").stdout)
    built_in, copy = (cli("simulate", each).stdout.split()[-13:] for each in ("split", file))
    assert built_in == copy != []


def test_the_list_says_what_each_is():
    abouts = json.loads(cli("simulate", "--list", "--json").stdout)
    assert abouts.keys() == scenario.BUILT_IN.keys()
    assert all(abouts.values())


def test_variants_are_compared_over_seeds(file):
    file.write_text(SHORT)
    software, hardware = json.loads(
        cli("simulate", file, "--compare", "stamps", "--seeds", 2, "--json").stdout
    )
    assert (software["label"], software["seeds"]) == ("software stamps", 2)
    assert hardware["rms_ns"] < software["rms_ns"] < 2 * CALM_NS


def test_a_broken_bound_fails_the_command(file):
    cut = '[[event]]\nkind = "split"\nhosts = ["h3"]\nat_s = 7\n'
    heat = '[[event]]\nkind = "ramp"\nhosts = ["h3"]\nat_s = 7\nppm_per_s = 10\n'
    file.write_text(SHORT.replace("10", "16") + cut + heat)
    ran = cli("simulate", file)
    assert (ran.returncode, "Simulated: 3 hosts" in ran.stdout) == (1, True)


def test_hosts_that_never_sync_have_no_figures(file):
    file.write_text(SHORT + "[network]\nloss = 1\n")
    (score,) = json.loads(cli("simulate", file, "--json").stdout)
    assert score["rms_ns"] is None


def test_too_much_work_is_refused_at_once(file):
    file.write_text("hosts = 256\nseconds = 3600\n")
    refused = cli("simulate", file, "--seeds", 100)
    assert (refused.returncode, "the limit is" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("host = 3", "unknown key `host`"),
        ("hosts = 1000", "<= 256, at `hosts`"),
        ("hosts = '3'", "got `str`, at `hosts`"),
        ("version = 2", "at `version`"),
        ("seconds = 10", "over `settle_s`"),
        ("seconds = nan", "at `seconds`"),
        ("[network]\nload = 40", "at `network.load`"),
        ("[[event]]\nkind = 'flood'", "'flood', at `event 1.kind`"),
        ("[[event]]\nkind = 'kill'", "missing key `hosts`"),
        ("[[event]]\nkind = 'kill'\nhosts = ['h7']", "the hosts are h1 to h6"),
        ("[[event]]\nkind = 'kill'\nhosts = ['h1']\nat_s = 99", "after the end"),
        ("[[event]]\nkind = 'bad_link'\nhop = ['leaf1', 'spine1']", "needs `loss` or `queue_ns`"),
        ("[[event]]\nkind = 'bad_link'\nhop = ['leaf1', 'spine1']\nloss = 1", "racks` of 2 or more"),
        ("network.racks = 2\n[[event]]\nkind = 'bad_link'\nhop = ['leaf1', 'leaf2']\nloss = 1", "no cable"),
        ('about = "\\u001b[2J"', "at `about`"),
        ("hosts: 3", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(file, text, cause):
    file.write_text(text)
    with pytest.raises(ConfigError) as caught:
        scenario.load(str(file))
    assert str(caught.value).startswith(f"{file}: ")
    assert cause in str(caught.value)


def test_a_misspelt_name_gets_a_suggestion():
    refused = cli("simulate", "hardwear")
    assert (refused.returncode, "Did you mean hardware?" in refused.stderr) == (2, True)


def test_any_value_for_any_key_loads_or_is_refused(file):
    lines, rng, loaded = SAMPLE.read_text().splitlines(), random.Random(1), 0
    values = "0", "-1", "1", "0.5", "1e300", "inf", "9" * 30, "true", '""', "[]", "[1]", "{}", "2026-01-01"
    for _ in range(500):
        place = rng.randrange(len(lines))
        changed = f"{lines[place].partition('=')[0]}= {rng.choice(values)}"
        file.write_text("\n".join([*lines[:place], changed, *lines[place + 1 :]]))
        with contextlib.suppress(ConfigError):
            loaded += bool(scenario.load(str(file)))
    assert 0 < loaded < 250
