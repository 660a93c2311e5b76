"""The configuration and key files, as people write and save them."""

import re
from pathlib import Path

import pytest

from huygens._config import Endpoint, load_config
from huygens._errors import ConfigError
from huygens._keys import Key, read_keys
from huygens._units import DAY, HOUR, US, format_duration

MINIMAL = 'coordinators = ["gpu-001"]\nkey_file = "key"\n'
MANUAL = Path(__file__).parents[2] / "docs" / "reference" / "configuration.md"


@pytest.fixture
def load(tmp_path):
    def write_and_load(content):
        (tmp_path / "huygens.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(tmp_path / "huygens.toml")

    return write_and_load


def test_two_keys_are_enough(load, tmp_path):
    config = load(MINIMAL)
    assert (config.coordinators, config.key_file) == ((Endpoint("gpu-001", 4890),), tmp_path / "key")
    assert (str(config.listen), str(config.metrics_listen)) == ("[::]:4890", "127.0.0.1:9890")
    assert (config.mode, config.max_bound_ns, config.forget_after_ns) == ("observe", None, 24 * HOUR)


@pytest.mark.parametrize(
    ("lines", "days", "percent"),
    [
        ("", 1827, 20),
        ("max_disk_percent = 50", 1827, 50),
        ('retention = "30d"', 30, None),
        ('retention = "0d"', 0, None),
        ('retention = "2557d"\nmax_disk_percent = 5', 2557, 5),
    ],
)
def test_a_retention_that_is_set_is_shortened_only_by_a_disk_limit_that_is_set(load, lines, days, percent):
    config = load(f"{MINIMAL}[history]\n{lines}")
    assert (config.retention_ns, config.max_disk_percent) == (days * DAY, percent)


def test_the_manuals_example(load):
    config = load(re.search(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1])
    assert (config.name, list(config.networks), config.reference_error_ns) == ("gpu-017", ["rail0"], 2 * US)


@pytest.mark.parametrize(
    ("text", "endpoint"),
    [
        ("10.1.0.2:77", ("10.1.0.2", 77)),
        ("fd00::2", ("fd00::2", 4890)),
        ("[fe80::1%eth0]:77", ("fe80::1%eth0", 77)),
        (" time.example.org ", ("time.example.org", 4890)),
    ],
)
def test_coordinators(load, text, endpoint):
    assert load(MINIMAL.replace("gpu-001", text)).coordinators == (endpoint,)


@pytest.mark.parametrize(
    ("content", "text"),
    [
        (MINIMAL + 'forget_afer = "1h"', "unknown key 'forget_afer'. Did you mean `forget_after = \"24h\"`"),
        (MINIMAL + 'max_bound = "1ms"', 'Did you mean `max_bound = "1ms"` under [clock]'),
        (MINIMAL + '[clock]\nname = "a"', "above the first [table]"),
        (MINIMAL + '[clok]\nmode = "observe"', "Did you mean [clock]"),
        (MINIMAL + '[clock]\nmode = "Steer"', 'is not one of "observe", "chrony", "steer"'),
        (MINIMAL + "[clock]\nmax_slew_ppm = 0", "from 1 to 50000"),
        (MINIMAL + 'timestamping = "hardware"', 'needs `interface = "eth0"`'),
        (MINIMAL + 'interface = ["eth0", "a name far too long"]', "is not an interface's name"),
        (MINIMAL + "[clock]\nmax_bound = 5", "`clock.max_bound`: 5 must be a number with a unit"),
        (MINIMAL + '[history]\nmax_disk_percent = "20%"', "from 1 to 95, without quotes"),
        (MINIMAL + "[clock]\nmax_drift_ppm = nan", "from 0.1 to 1000"),
        (MINIMAL + '[networks]\na = "10.0.0.0/8"\nb = "10.1.0.0/16"', "a and b overlap"),
        (MINIMAL + 'name = "two words"', "is not a host name"),
        (MINIMAL + 'listen = "gpu-001:4890"', "not a name"),
        (MINIMAL.replace("gpu-001", "10.1.0.2:99999"), "port 99999"),
        (MINIMAL.replace("gpu-001", "10.1.0"), "is not a host name or an address"),
        (MINIMAL.replace('"gpu-001"', '"a", "b", "c", "d", "e"'), "takes 1 to 4"),
        (MINIMAL.replace('"key"', "\u201ckey\u201d"), "straight double quotes"),
        ('key_file = "key"', "`coordinators` is missing"),
        (b"# caf\xe9\n", "line 1 is not UTF-8"),
        (b"#" * (2 << 20), "larger than 1 MB"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_an_error_names_the_file_the_key_and_the_fix(load, tmp_path, content, text):
    with pytest.raises(ConfigError) as caught:
        load(content)
    assert str(caught.value).startswith(f"{tmp_path}/huygens.toml: ")
    assert text in str(caught.value)


def test_every_error_is_listed_at_once(load):
    with pytest.raises(ConfigError, match=r"`name`.*\n.*'lissen'"):
        load(MINIMAL + 'name = 7\nlissen = ":1"')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_ending_is_read(load, tmp_path, encoding, ending):
    keys = Key.generate(), Key.generate()
    text = f"# ours\n\n{keys[0].line()}  {keys[1].line()}{keys[0].line()}"
    (tmp_path / "key").write_bytes(text.replace("\n", ending).encode(encoding))
    config = load(MINIMAL.replace("\n", ending).encode(encoding))
    assert (config, config.read_keys()) == (load(MINIMAL), keys)


def test_a_key_is_never_shown(tmp_path):
    key = Key.generate()
    (tmp_path / "key").write_text(key.line()[:60])
    with pytest.raises(ConfigError, match="line 1 is not a key") as caught:
        read_keys(tmp_path / "key")
    assert key.secret.hex()[:8] not in f"{caught.value}{key!r}"


@pytest.mark.parametrize(
    ("ns", "text"), [(0, "0 ns"), (999.6, "1.00 us"), (-12_345, "-12.3 us"), (9.996e8, "1.00 s"), (None, "-")]
)
def test_durations_are_formatted(ns, text):
    assert format_duration(ns) == text


def _with(tmp_path, text):
    (path := tmp_path / "huygens.toml").write_text(f'coordinators = ["a"]\nkey_file = "k"\n{text}\n')
    return load_config(path)


def test_labels_and_traffic_classes(tmp_path):
    config = _with(
        tmp_path,
        '[labels]\nRack = " r 12 "\nrow = 3\n'
        '[networks]\na = "10.1.0.0/16"\nb = { subnet = "10.2.0.0/16", dscp = 26 }',
    )
    assert (config.labels, [each.dscp for each in config.networks.values()]) == (
        ("rack=r 12", "row=3"),
        [0, 26],
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[labels]\nrack = ""', "1 to 63"),
        ('[labels]\nrack = "a\\nb"', "one line"),
        ('[labels]\nrack = "a"\nRACK = "b"', "twice"),
        ('[labels]\nname = "a"', "above the first"),
        ('[label]\nrack = "a"', "labels"),
        ('[networks]\nb = { subnet = "10.2.0.0/16", dscp = 104 }', "0 to 63"),
        ('[networks]\nb = { subnet = "10.2.0.0/16", tos = 26 }', "`subnet` and a `dscp`"),
    ],
)
def test_wrong_labels_and_traffic_classes(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words):
        _with(tmp_path, text)
