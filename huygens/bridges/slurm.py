"""Marks Slurm's nodes, in a way that keeps what Slurm itself decides about them meanwhile.

A node has one DRAIN flag and one reason. Slurm ignores its own drain of a node that has the flag, and keeps a
reason that is already there (`_drain_node` and `set_node_down_ptr` in slurmctld/node_mgr.c). So a node whose
epilog can still fail gets the FAIL flag instead, and a node that Slurm set down gets Slurm's reason back.
"""

import math
import re
import time
from collections.abc import Set

from huygens._incidents import Health
from huygens.bridges import slurm_commands, tuning
from huygens.bridges.scheduler import NodeMark, NodeState, SchedulerError
from huygens.bridges.slurm_commands import SlurmNode

_PREFIX = "huygens: "
_APPENDED = " : "  # since 23.02, Slurm adds its reason for setting a node down after this
_NOT_RESPONDING = "Not responding"  # ReturnToService=1 needs exactly this reason
_REBOOTED = "Node unexpectedly rebooted"
_DRAINED_BY_SLURM = "Drained by Slurm while Huygens had marked it: see the log of slurmctld"

_OUT_OF_SERVICE = {"drain", "fail", "down"}
_HAS_JOBS = {"allocated", "mixed", "completing"}
_POWER_SAVED = {"powering_down", "powered_down", "powering_up"}
# With ASAP, these rely on the DRAIN flag.
_REQUESTED = {"reboot_requested", "reboot_issued", "power_down"}


def _is_drained_by_slurm(node: SlurmNode) -> bool:
    return {"drain", "fail"} <= node.states or "invalid_reg" in node.states


def _flag_for(node: SlurmNode) -> str:
    """A node that was set down may still have to end its jobs."""
    may_run_epilog = node.states & _HAS_JOBS or {"down", "fail"} <= node.states
    return "fail" if may_run_epilog else "drain"


def _state(node: SlurmNode) -> NodeState:
    states, is_ours = node.states, node.reason.startswith(_PREFIX)
    is_power_saved = bool(states & _POWER_SAVED)
    if not (is_ours and states & _OUT_OF_SERVICE):
        is_starting_job = is_power_saved and states & _HAS_JOBS  # Slurm would requeue it
        is_held = states & _OUT_OF_SERVICE or (node.reason and not is_ours) or is_starting_job
        return NodeState(False, is_held=bool(is_held), is_power_saved=is_power_saved)
    # UNDRAIN resets the time of the last response, by which Slurm would notice a reboot.
    awaits_slurmd = {"down", "not_responding"} <= states and not is_power_saved
    word = node.reason.removeprefix(_PREFIX).partition(":")[0]
    is_complete = states & {"drain", "fail"} and not _is_drained_by_slurm(node)
    is_due_to_drain = "fail" in states and _flag_for(node) == "drain"
    health = (
        next((each for each in Health if each == word), None) if is_complete and not is_due_to_drain else None
    )
    return NodeState(True, health, awaits_slurmd or bool(states & _REQUESTED), is_power_saved)


def _reason_for_down(name: str, node: SlurmNode) -> str | None:
    """The reason that Slurm would have given, had ours not been there."""
    if "down" not in node.states:
        return None
    if others := [each for each in node.reason.split(_APPENDED)[1:] if each != _NOT_RESPONDING]:
        return _APPENDED.join(others)
    return _REBOOTED if slurm_commands.has_booted_since_reason(name) else _NOT_RESPONDING


def _reason_for(mark: NodeMark) -> str:
    why = re.sub(r"""[^ -~]|["'\\|]""", "?", mark.why)[:200]
    return f"{_PREFIX}{mark.health}: {re.sub(' +:', ':', why)}".strip()


class Slurm:
    record = None
    problem = None

    def __init__(self) -> None:
        slurm_commands.require_commands()
        self._nodes: dict[str, SlurmNode] = {}
        self._listed_at = -math.inf
        self._unlisted: set[str] = set()

    def nodes(self, hosts: Set[str]) -> dict[str, NodeState]:
        if time.monotonic() - self._listed_at >= tuning.LIST_EVERY_S:
            self._list(hosts)
        return {name: _state(node) for name, node in self._nodes.items()}

    def _list(self, hosts: Set[str]) -> None:
        """22.05 shows a cloud node that is powered down only when asked for it by name."""
        marked = {name for name, node in self._nodes.items() if _state(node).is_marked}
        listed = slurm_commands.read_nodes()
        unlisted = (marked | set(hosts)) - listed.keys()
        self._nodes = {name: node for name, node in self._nodes.items() if name in unlisted} | listed
        for name in (unlisted - self._unlisted) | (unlisted & marked):
            try:
                self.node(name)
            except (
                SchedulerError
            ):  # a host that is no node must not stop the bridge; the next list asks again
                unlisted.discard(name)
        self._unlisted, self._listed_at = unlisted, time.monotonic()

    def node(self, name: str) -> NodeState | None:
        if node := slurm_commands.read_nodes(f"--nodes={name}").get(name):
            self._nodes[name] = node
            return _state(node)
        self._nodes.pop(name, None)
        return None

    def set_mark(self, name: str, mark: NodeMark | None) -> NodeState | None:
        node = self._nodes[name]
        if _is_drained_by_slurm(node):
            slurm_commands.update(name, "drain", _DRAINED_BY_SLURM)
            return self.node(name)
        reason_for_down = _reason_for_down(name, node)
        if mark:
            reason = _APPENDED.join(filter(None, [_reason_for(mark), reason_for_down]))
            slurm_commands.update(name, _flag_for(node), reason)
        else:
            if "fail" in node.states:  # RESUME clears FAIL too, but it would override ReturnToService
                slurm_commands.update(name, "drain", node.reason)
            slurm_commands.update(name, "undrain", reason_for_down)
        return self.node(name)

    def try_lead(self) -> bool:
        return True

    def resign(self) -> None:
        """Slurm has no leader election."""
