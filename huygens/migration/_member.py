"""One worker's place in the job: it waits on the controller and on collectives, and is never stuck
in either.
"""

import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch

from huygens.migration._group import Group
from huygens.migration._liaison import Liaison
from huygens.migration._protocol import VERSION, Hello, MigrationError, Plan, Release, Worker, text

log = logging.getLogger("huygens.migration")

_ORPHANED_S = 10.0  # without a controller
_STUCK_S = 5.0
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


class Member:
    def __init__(
        self, address: tuple[str, int], host: str, digest: str, rescue: Callable[[], None], *, is_spare: bool
    ) -> None:
        """`rescue` is called, perhaps often, while the training state is at risk."""
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._worker = Worker(secrets.token_hex(8), text(host), boot_id)
        self._liaison = Liaison(address, Hello(VERSION, self._worker, digest, is_spare))
        self.note, self.tell = self._liaison.note, self._liaison.tell
        self._store_port, self._rescue = address[1] + 1, rescue
        self.rank = self.size = self.generation = self._failures = 0
        self._groups: list[Group] = []  # the last is the present one
        self._said, self._is_stranded = "", False

    @property
    def group(self) -> Group:
        return self._groups[-1]

    @property
    def _plan(self) -> Plan:
        assert self._liaison.plan
        return self._liaison.plan

    @property
    def job(self) -> str:
        """The same for all its processes, under every controller that takes it over."""
        return self._plan.job

    def is_active(self) -> bool:
        """Not once it has lost its rank, nor while it is cut off from both the ranks and the controller."""
        return not self._liaison.dismissal and not self._is_stranded

    def notify(self, words: str) -> None:
        """The controller prints them."""
        self.tell(notice=text(words))
        self.note(notice="")

    @property
    def is_outdated(self) -> bool:
        return self._plan.generation > self.generation

    @property
    def _is_orphaned(self) -> bool:
        return time.monotonic() - self._liaison.heard > _ORPHANED_S

    def _wait(self, is_ready: Callable[[], object]) -> None:
        liaison, began = self._liaison, time.monotonic()
        while True:
            with liaison.changed:
                dismissal, plan = liaison.dismissal, liaison.plan
                if not dismissal and is_ready():
                    self._is_stranded = False
                    return
            if dismissal and dismissal.is_refusal:
                self._rescue()
                raise MigrationError(f"the controller refuses this process: {dismissal.why}")
            if dismissal or (plan and plan.is_over):
                why = dismissal.why if dismissal else "the job has finished"
                log.warning("huygens: this process is no longer needed: %s", why)
                raise Dismissed(why)
            if self.size:
                self._mind(time.monotonic() - began)
            with liaison.changed:
                if not liaison.dismissal and liaison.plan is plan and not is_ready():
                    liaison.changed.wait(0.5)

    def _mind(self, waited_s: float) -> None:
        is_alone = waited_s > _STUCK_S and self._is_orphaned
        why = "the others do not answer, and nor does the controller" if is_alone else self._plan.waiting
        if why and why != self._said:
            log.warning("huygens: rank %d waits: %s", self.rank, why)
        self._said = why
        if is_alone or self.rank in self._plan.savers:
            self._rescue()
        self._is_stranded = is_alone

    def wait_for_rank(self) -> None:
        self._wait(lambda: self._liaison.plan and self._worker in self._plan.ranks)
        with self._liaison.changed:
            seats = {each: rank for rank, each in [*enumerate(self._plan.ranks), *self._plan.leaving.items()]}
            self.rank, self.size = seats.get(self._worker, 0), len(self._plan.ranks)

    def wait_for_end(self) -> bool:
        """False if another generation needs this rank first."""
        self.tell(is_done=True)
        self._wait(lambda: self._plan.is_over or self.is_outdated or self._is_orphaned)
        return self._plan.is_over or not self.is_outdated

    def enter_next(
        self, backend: str, device: torch.device, readiness: Callable[[], dict[str, int]]
    ) -> Release:
        """Waits until every rank of a later generation has stopped, and then forms its group."""
        if self._failures > 1:
            time.sleep(min(0.1 * self._failures, 5))
        while True:
            self._wait(lambda: self.is_outdated and self._worker in self._plan.ranks)
            generation = self._plan.generation
            self.tell(ready=generation, **readiness())
            self._wait(lambda: self._plan.generation != generation or self._plan.release)  # noqa: B023
            if (plan := self._plan).generation == generation and plan.release:
                break
        for each in self._groups:
            each.park()
        self._groups = [each for each in self._groups if each.is_working]
        self._groups.append(group := Group(self.rank, self.size, backend, device))
        self.generation, ends = generation, self._liaison.ends
        self.run(lambda: group.form(ends, self._store_port, f"{plan.job}/{generation}"))
        return plan.release

    def settle(self, step: int) -> None:
        self._failures = 0
        self.tell(joined=self.generation, step=step)

    def run(self, task: Callable[[], _T]) -> _T:
        """In the group's thread. Raises Abandoned."""
        future = self.group.submit(task)
        future.add_done_callback(self._wake)
        self._wait(lambda: future.done() or self._plan.broken >= self.generation)
        if future.done():
            try:
                return future.result()
            except RuntimeError as error:
                self._failures += 1
                self.tell(failed=self.generation, error=text(str(error).partition("\n")[0])[:200])
        self.group.park()
        raise Abandoned

    def _wake(self, _: object) -> None:
        with self._liaison.changed:
            self._liaison.changed.notify_all()

    def close(self) -> None:
        self._liaison.close()
        for each in self._groups:
            each.park()
        for each in self._groups:
            each.join()
