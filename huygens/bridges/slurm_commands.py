"""Reads and updates Slurm's nodes with sinfo and scontrol."""

import os
import re
import shutil
import subprocess
from typing import NamedTuple

from huygens.bridges import tuning
from huygens.bridges.scheduler import SchedulerError

# The short forms of the state show only one flag. A colon with no width means that nothing is truncated.
_FORMAT = "NodeList:|,StateComplete:|,Reason:"


class SlurmNode(NamedTuple):
    states: frozenset[str]  # the base state and every flag, such as idle, drain and not_responding
    reason: str


def require_commands() -> None:
    if absent := [name for name in ("sinfo", "scontrol") if not shutil.which(name)]:
        raise SchedulerError(f"{' and '.join(absent)} cannot be found. Run this where Slurm's commands work.")


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=tuning.SLURM_TIMEOUT_S,
            env=os.environ | {"SLURM_TIME_FORMAT": "%s"},
        )
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} did not finish in {tuning.SLURM_TIMEOUT_S} s") from None
    except OSError as error:
        raise SchedulerError(f"{command[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        raise SchedulerError(f"{command[0]} failed: {' '.join((done.stderr or done.stdout).split())[-200:]}")
    return done.stdout


def read_nodes(*selection: str) -> dict[str, SlurmNode]:
    nodes = {}
    for line in _run(
        "sinfo", "--noheader", "--Node", "--all", f"--Format={_FORMAT}", *selection
    ).splitlines():
        if line.count("|") >= 2:
            name, states, reason = (each.strip() for each in line.split("|", 2))
            nodes[name] = SlurmNode(frozenset(states.split("+")), "" if reason == "none" else reason)
    return nodes


def has_booted_since_reason(name: str) -> bool:
    text = _run("scontrol", "show", "node", name)
    boot_s = re.search(r"\bBootTime=(\d+)", text)
    reason_s = re.search(r"^\s*Reason=.*@(\d+)\]$", text, re.MULTILINE)
    return bool(boot_s and reason_s and int(boot_s[1]) > int(reason_s[1]))


def update(name: str, state: str, reason: str | None = None) -> None:
    _run(
        "scontrol", "update", f"NodeName={name}", f"State={state}", *([f"Reason={reason}"] if reason else [])
    )
