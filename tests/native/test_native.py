"""Builds the C tests beside this file with every warning on, and runs them under sanitizers."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXT = HERE.parents[1] / "ext"
COMPILE = [
    "cc",
    "-std=c11",
    "-O1",
    "-g",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-fwrapv",
    "-pthread",
    f"-I{EXT}",
    f"-I{EXT}/host",
]
# ThreadSanitizer of GCC 13 and before fails to start under the address randomisation of newer kernels.
FIXED_ADDRESSES = ["setarch", "-R"]
MEMORY = "address,undefined,float-cast-overflow"
PROBER = [f"host/{each}" for each in ("clocks", "prober", "stamps", "nic_clock", "silence", "flows")]
LIBRARY = ["host/clocks", "host/page", "host/mapping", "lib/huygens"]
CORE = ["order", "probing/*", "estimator/*"]


def build_and_run(folder, sanitizer, *sources):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-Wno-tsan", "-o", "test"]
    for command in ([*COMPILE, *flags, *sources, "-lm"], [*FIXED_ADDRESSES, "./test"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            return done.stderr or f"exit {done.returncode}"
    return None


@pytest.mark.parametrize(
    ("name", "sanitizer", "parts"),
    [
        ("clocks", MEMORY, ["host/clocks"]),
        ("steering", MEMORY, ["host/clocks", "host/steering"]),
        ("silence", MEMORY, ["host/silence"]),
        ("page", MEMORY, ["host/clocks", "host/page", "host/mapping"]),
        ("library", MEMORY, LIBRARY),
        ("library", "thread", LIBRARY),
        ("prober", MEMORY, PROBER),
        ("prober", "thread", PROBER),
        ("tx_latency", MEMORY, ["order", "estimator/tx_latency"]),
        ("link", MEMORY, CORE),
    ],
)
def test_under_sanitizers(tmp_path, name, sanitizer, parts):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }\n")
    if failure := build_and_run(tmp_path, sanitizer, "empty.c"):
        pytest.skip(f"needs -fsanitize={sanitizer}: {failure}")
    sources = [path for part in parts for path in EXT.glob(f"{part}.c")]
    assert build_and_run(tmp_path, sanitizer, HERE / f"{name}_test.c", *sources) is None


def test_the_python_modules_build_without_a_warning(tmp_path):
    headers = ["-isystem", sysconfig.get_paths()["include"]]
    assert subprocess.run([*COMPILE, *headers, "-c", *EXT.glob("python/*/*.c")], cwd=tmp_path).returncode == 0
