"""Builds the C tests beside this file with every warning on, and runs them under sanitizers."""

import subprocess
import sysconfig
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EXT = HERE.parents[1] / "ext"
COMPILE = ["cc", "-std=c11", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-fwrapv", "-pthread", f"-I{EXT}"]
# ThreadSanitizer of GCC 13 and before fails to start under the address randomisation of newer kernels.
FIXED_ADDRESSES = ["setarch", "-R"]
MEMORY = "address,undefined,float-cast-overflow"
PROBER = "prober", "records", "stamps", "nic_clock", "silence", "flows"


def build_and_run(folder, sanitizer, *sources):
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-o", "test"]
    for command in ([*COMPILE, *flags, *sources, "-lm"], [*FIXED_ADDRESSES, "./test"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            return done.stderr or f"exit {done.returncode}"
    return None


@pytest.mark.parametrize(
    ("name", "sanitizer", "parts"),
    [
        ("clocks", MEMORY, []),
        ("steering", MEMORY, ["steering"]),
        ("silence", MEMORY, ["silence"]),
        ("page", MEMORY, ["page", "mapping"]),
        ("prober", MEMORY, PROBER),
        ("prober", "thread", PROBER),
    ],
)
def test_under_sanitizers(tmp_path, name, sanitizer, parts):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }\n")
    if failure := build_and_run(tmp_path, sanitizer, "empty.c"):
        pytest.skip(f"needs -fsanitize={sanitizer}: {failure}")
    sources = [EXT / f"{part}.c" for part in ("clocks", *parts)]
    assert build_and_run(tmp_path, sanitizer, HERE / f"{name}_test.c", *sources) is None


def test_the_python_module_builds_without_a_warning(tmp_path):
    headers = ["-isystem", sysconfig.get_paths()["include"]]
    assert subprocess.run([*COMPILE, *headers, "-O2", "-c", EXT / "module.c"], cwd=tmp_path).returncode == 0
