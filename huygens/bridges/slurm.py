"""Marks Slurm's nodes by draining them, with a reason that says that the drain is ours."""

import re
import shutil
import subprocess

from huygens._incidents import Health
from huygens.bridges.bridge import NodeMark, NodeState, SchedulerError

_PREFIX = "huygens: "
_TIMEOUT_S = 30


def _run(*command: str) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise SchedulerError(f"{command[0]} did not finish in {_TIMEOUT_S} s") from None
    except OSError as error:
        raise SchedulerError(f"{command[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        raise SchedulerError(f"{command[0]} failed: {' '.join((done.stderr or done.stdout).split())[-200:]}")
    return done.stdout


def _sinfo(*selection: str) -> dict[str, NodeState]:
    nodes = {}
    for line in _run("sinfo", "--noheader", "--Node", "--all", "--format=%N|%T|%E", *selection).splitlines():
        if line.count("|") < 2:
            continue
        name, state, reason = line.split("|", 2)
        if not reason.startswith(_PREFIX):
            nodes[name] = NodeState(
                False, is_held=reason != "none" or state.startswith(("drain", "down", "fail"))
            )
        elif state.startswith("drain"):
            word = reason.removeprefix(_PREFIX).partition(":")[0]
            nodes[name] = NodeState(True, next((each for each in Health if each == word), None))
        else:
            nodes[name] = NodeState(False)
    return nodes


class Slurm:
    removes_nodes = False

    def __init__(self) -> None:
        if absent := [name for name in ("sinfo", "scontrol") if not shutil.which(name)]:
            raise SchedulerError(
                f"{' and '.join(absent)} cannot be found. Run this where Slurm's commands work."
            )

    def nodes(self) -> dict[str, NodeState]:
        return _sinfo()

    def node(self, name: str) -> NodeState | None:
        return _sinfo(f"--nodes={name}").get(name)

    def set_mark(self, name: str, mark: NodeMark | None) -> None:
        """UNDRAIN, since RESUME would also bring back a node that Slurm itself has set down."""
        change = ["State=UNDRAIN"]
        if mark:
            why = re.sub(r"""[^ -~]|["'\\|]""", "?", mark.why)[:200]
            change = ["State=DRAIN", f"Reason={_PREFIX}{mark.health}: {why}"]
        _run("scontrol", "update", f"NodeName={name}", *change)

    def try_lead(self) -> bool:
        return True

    def resign(self) -> None:
        """Slurm has no leader election."""
