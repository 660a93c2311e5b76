"""What is shipped agrees with its sources."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed():
    """An editable install finds every folder, so only this shows one that a wheel would lack."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(path.parent.relative_to(top.parent).parts)
        for top in (ROOT / "huygens", ROOT / "daemon/huygensd")
        for path in top.rglob("*.py")
    }
    assert found == set(listed) - {"huygensd.deploy"}


def test_the_chart_has_the_projects_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = (ROOT / "daemon/deploy/helm/Chart.yaml").read_text()
    assert re.findall(r"^(?:appV|v)ersion: (.*)", chart, re.MULTILINE) == [version] * 2


def test_the_dashboard_is_what_its_generator_makes():
    generator = ROOT / "daemon/deploy/monitoring/dashboard.py"
    assert subprocess.check_output([sys.executable, generator]) == generator.with_suffix(".json").read_bytes()
