"""An editable install finds every folder, so only this shows one that a wheel would lack."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {
        ".".join(path.parent.relative_to(top.parent).parts)
        for top in (ROOT / "huygens", ROOT / "daemon/huygensd")
        for path in top.rglob("*.py")
    }
    assert found == set(listed) - {"huygensd.deploy"}
