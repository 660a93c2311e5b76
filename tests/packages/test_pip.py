"""Installs outside the checkout, as the manual says, and runs the demo."""

import json
import subprocess
import sys

import pytest

from support import guest

pytestmark = [pytest.mark.timeout(600), pytest.mark.thorough]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(tmp_path, source):
    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    run(sys.executable, "-m", "venv", "venv")
    wanted = f"huygens-sync[analysis] @ git+file://localhost{guest.ROOT}"
    if source == "wheel":
        guest.copy_sources(tmp_path / "source")
        run("venv/bin/pip", "wheel", "--no-deps", "./source")
        (wanted,) = tmp_path.glob("*.whl")
    run("venv/bin/pip", "install", wanted)
    assert json.loads(run("venv/bin/huygens", "demo", "--json"))["spread_synced_ns"] < 100_000
