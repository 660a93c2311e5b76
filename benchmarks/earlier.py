"""Installs an earlier commit, to run beside this checkout."""

import subprocess
import sys
from pathlib import Path

_ROOT = Path(__file__).parents[1]


def install(commit, folder):
    """Returns what to put on PYTHONPATH."""
    subprocess.run(["git", "clone", "--quiet", _ROOT, folder / "source"], check=True)
    subprocess.run(["git", "-C", folder / "source", "checkout", "--quiet", commit], check=True)
    pip = sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"
    subprocess.run([*pip, folder / "site", folder / "source"], check=True, capture_output=True)
    return folder / "site"
