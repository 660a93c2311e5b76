"""One worker's membership of the job. Its waits for the controller and for collectives can be interrupted."""

import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import torch

from huygens.migration._controller_client import ControllerClient
from huygens.migration._group import Group
from huygens.migration._protocol import VERSION, Hello, MigrationError, Plan, StartPoint, Worker, printable

log = logging.getLogger("huygens.migration")

_CONTROLLER_TIMEOUT_S = 10.0
_STUCK_S = 5.0
_P = ParamSpec("_P")
_T = TypeVar("_T")


class Dismissed(SystemExit):
    """This process is no longer needed.

    Uncaught, it exits with 0, and skips what follows the training loop.
    """

    def __init__(self, why: str) -> None:
        super().__init__(0)
        self.why = why

    def __str__(self) -> str:
        return self.why


class Abandoned(Exception):
    """The generation is over, with the task unfinished."""


class WorkerSession:
    def __init__(
        self, address: tuple[str, int], host: str, digest: str, rescue: Callable[[], None], *, is_spare: bool
    ) -> None:
        """`rescue` is called, perhaps often, while the training state is at risk."""
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._worker = Worker(secrets.token_hex(8), printable(host), boot_id)
        self._controller = ControllerClient(address, Hello(VERSION, self._worker, digest, is_spare))
        self.update_report, self.report_now = self._controller.update_report, self._controller.report_now
        self._store_port, self._rescue = address[1] + 1, rescue
        self.rank = self.size = self.generation = self._failures = 0
        self._groups: list[Group] = []  # the last is the current one
        self._logged_reason, self._is_isolated = "", False

    @property
    def group(self) -> Group:
        return self._groups[-1]

    @property
    def _plan(self) -> Plan:
        assert self._controller.plan
        return self._controller.plan

    @property
    def job(self) -> str:
        """The same for all its processes, under every controller that takes it over."""
        return self._plan.job

    def is_active(self) -> bool:
        """False once it has lost its rank, and while it can reach neither the ranks nor the controller."""
        return not self._controller.dismissal and not self._is_isolated

    def notify(self, message: str) -> None:
        """Has the controller print a message."""
        self.report_now(notice=printable(message))
        self.update_report(notice="")

    @property
    def is_outdated(self) -> bool:
        return self._plan.generation > self.generation

    @property
    def _is_controller_lost(self) -> bool:
        return time.monotonic() - self._controller.last_heard > _CONTROLLER_TIMEOUT_S

    def _wait(self, is_ready: Callable[[], object]) -> None:
        controller, began = self._controller, time.monotonic()
        while True:
            with controller.changed:
                dismissal, plan = controller.dismissal, controller.plan
                if not dismissal and is_ready():
                    self._is_isolated = False
                    return
            if dismissal and dismissal.is_refusal:
                self._rescue()
                raise MigrationError(f"the controller refuses this process: {dismissal.why}")
            if dismissal or (plan and plan.is_over):
                why = dismissal.why if dismissal else "the job has finished"
                log.warning("huygens: this process is no longer needed: %s", why)
                raise Dismissed(why)
            if self.size:
                self._while_waiting(time.monotonic() - began)
            with controller.changed:
                if not controller.dismissal and controller.plan is plan and not is_ready():
                    controller.changed.wait(0.5)

    def _while_waiting(self, waited_s: float) -> None:
        is_isolated = waited_s > _STUCK_S and self._is_controller_lost
        why = "neither the other ranks nor the controller answer" if is_isolated else self._plan.waiting
        if why and why != self._logged_reason:
            log.warning("huygens: rank %d waits: %s", self.rank, why)
        self._logged_reason = why
        if is_isolated or self.rank in self._plan.savers:
            self._rescue()
        self._is_isolated = is_isolated

    def wait_for_rank(self) -> None:
        self._wait(lambda: self._controller.plan and self._worker in self._plan.ranks)
        with self._controller.changed:
            ranks = {each: rank for rank, each in [*enumerate(self._plan.ranks), *self._plan.leaving.items()]}
            self.rank, self.size = ranks.get(self._worker, 0), len(self._plan.ranks)

    def wait_for_end(self) -> bool:
        """False if another generation needs this rank first."""
        self.report_now(is_done=True)
        self._wait(lambda: self._plan.is_over or self.is_outdated or self._is_controller_lost)
        return self._plan.is_over or not self.is_outdated

    def join_next_generation(
        self, backend: str, device: torch.device, readiness: Callable[[], dict[str, int]]
    ) -> StartPoint:
        """Waits until every rank of a later generation has stopped, and then forms its group."""
        if self._failures > 1:
            time.sleep(min(0.1 * self._failures, 5))
        while True:
            self._wait(lambda: self.is_outdated and self._worker in self._plan.ranks)
            generation = self._plan.generation
            self.report_now(ready=generation, **readiness())
            self._wait(lambda: self._plan.generation != generation or self._plan.release)  # noqa: B023
            if (plan := self._plan).generation == generation and plan.release:
                break
        for each in self._groups:
            each.shutdown()
        self._groups = [each for each in self._groups if each.is_running]
        self._groups.append(group := Group(self.rank, self.size, backend, device))
        self.generation = generation
        self.run(group.form, self._controller.addresses, self._store_port, f"{plan.job}/{generation}")
        return plan.release

    def report_joined(self, step: int) -> None:
        self._failures = 0
        self.report_now(joined=self.generation, step=step)

    def run(self, task: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Runs a task in the group's thread. Raises Abandoned."""
        future = self.group.submit(lambda: task(*args, **kwargs))
        future.add_done_callback(self._wake)
        self._wait(lambda: future.done() or self._plan.broken >= self.generation)
        if future.done():
            try:
                return future.result()
            except RuntimeError as error:
                self._failures += 1
                self.report_now(failed=self.generation, error=printable(str(error).partition("\n")[0])[:200])
        self.group.shutdown()
        raise Abandoned

    def _wake(self, _: object) -> None:
        with self._controller.changed:
            self._controller.changed.notify_all()

    def close(self) -> None:
        self._controller.close()
        for each in self._groups:
            each.shutdown()
        for each in self._groups:
            each.join()
