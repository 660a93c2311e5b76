"""One worker's membership of the job: its rank, and its waits for the controller."""

import faulthandler
import logging
import math
import os
import secrets
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from huygens import Client
from huygens.migration import _launcher
from huygens.migration._backend.generation import Generation
from huygens.migration._errors import Dismissed, Interrupted, MigrationError, ProcessError
from huygens.migration._protocol import (
    VERSION,
    Dismissal,
    Entry,
    Hello,
    Holdings,
    Plan,
    Raised,
    Worker,
    parse_address,
    printable,
)
from huygens.migration._worker.controller_client import ControllerClient
from huygens.migration._worker.generations import Generations
from huygens.migration._worker.peers import Peers, Provider, Reply, Request, job_network_ip
from huygens.migration._worker.progress import ProgressMeter, trainers_line

log = logging.getLogger("huygens.migration")

_CONTROLLER_TIMEOUT_S = 10.0
_STUCK_S = 5.0
_RESTARTED_WAIT_S = 60.0  # for a controller. Without one, the job ended while this process was starting.
_AFTER_RAISING_S = 1.0  # for the other ranks to raise too, before they are interrupted
_HUNG_EXIT_S = 5.0
_RETRY_S = 0.2
_SPARE_CHOSEN_S = 2.0  # after SIGTERM, by when a controller has moved the rank if it can


def check_backend(backend: str) -> None:
    if backend not in ("gloo", "nccl") or not dist.is_backend_available(backend):
        raise MigrationError(f"the backend must be gloo or nccl, and built into this torch, not {backend!r}")


def _exit_hung(why: str) -> None:
    log.error("huygens: %s. This process ends, here:", why)
    faulthandler.dump_traceback(2)
    os._exit(1)


class Session:
    def __init__(
        self, controller: str, host: str | None, model: str, gpu: torch.device | None, *, is_spare: bool
    ) -> None:
        """`model` must be the same on all the job's workers. `gpu` is for NCCL."""
        address = parse_address(controller)
        if host is None:
            with Client() as client:
                host = client.status().name
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.worker = Worker(secrets.token_hex(8), printable(host), boot_id)
        self.gpu, self.uses_gpu = gpu, gpu is not None
        is_spare |= bool(os.environ.get(_launcher.SPARE_VARIABLE))
        hello = Hello(VERSION, self.worker, model, is_spare, local_rank=int(os.environ.get("LOCAL_RANK", 0)))
        self._controller = ControllerClient(address, hello, self._status, self._on_message)
        self.update_report, self.report_now = self._controller.update_report, self._controller.report_now
        self.rank = self.size = 0
        self.generations = Generations(self._controller, gpu)
        self.groups = self.generations.groups
        self.providers: dict[str, Provider] = {}
        self.meter, self.preempted_at = ProgressMeter(), math.inf
        self.before_leaving: Callable[[], None] = lambda: None  # with the state, which is not yet safe
        self._peers: Peers | None = None
        self._waiting: tuple[str, float] | None = None  # for the controller
        self._hung_exit: threading.Timer | None = None
        self._is_closed = False

    @property
    def generation(self) -> Generation:
        assert self.generations.current
        return self.generations.current

    @property
    def number(self) -> int:
        """Of the generation."""
        return self.generation.number if self.generations.current else 0

    @property
    def peers(self) -> Peers:
        assert self._peers
        return self._peers

    @property
    def plan(self) -> Plan:
        assert self._controller.plan
        return self._controller.plan

    @property
    def is_outdated(self) -> bool:
        return self.plan.generation > self.number

    @property
    def must_stop(self) -> bool:
        return self.is_outdated and self.plan.is_stopping

    @property
    def has_sigterm(self) -> bool:
        return self.preempted_at < math.inf

    @property
    def is_preempted(self) -> bool:
        """Whether it got SIGTERM, and no spare is taking its rank."""
        is_due = time.monotonic() - self.preempted_at > _SPARE_CHOSEN_S
        return is_due and self.worker not in self.plan.leaving.values()

    @property
    def _is_controller_lost(self) -> bool:
        return time.monotonic() - self._controller.last_heard > _CONTROLLER_TIMEOUT_S

    def _oldest_wait(self) -> tuple[str, float] | None:
        if waiting := self._waiting:
            return waiting[0], time.monotonic() - waiting[1]
        return self.generation.oldest_wait() if self.generations.current else None

    @property
    def is_isolated(self) -> bool:
        """Whether neither the other ranks nor the controller answer."""
        return (
            self._is_controller_lost
            and not self.plan.is_over
            and (self._oldest_wait() or ("", 0))[1] > _STUCK_S
        )

    def is_active(self) -> bool:
        return not self._controller.dismissal and not self.is_isolated

    def notify(self, message: str) -> None:
        """Has the controller print a message."""
        self.report_now(notice=printable(message))
        self.update_report(notice="")

    def _status(self) -> dict[str, Any]:
        return {"progress": self.meter.progress(self._oldest_wait()), "is_preempted": self.has_sigterm}

    def _on_message(self, message: Plan | Dismissal | Entry) -> None:
        if isinstance(message, Entry):
            self.generations.receive(message)
        elif (
            self.generations.end_up_to(message.broken if isinstance(message, Plan) else sys.maxsize)
            and self._peers
        ):
            self._peers.disconnect()
        if isinstance(message, Dismissal) and message.is_hung:
            self._hung_exit = threading.Timer(_HUNG_EXIT_S, _exit_hung, [message.why])
            self._hung_exit.daemon = True
            self._hung_exit.start()

    def _raise_if_unwanted(self) -> None:
        dismissal, plan = self._controller.dismissal, self._controller.plan
        if (plan and plan.error) or (dismissal and dismissal.is_refusal):
            self.before_leaving()
            if plan and plan.error:
                raise ProcessError(f"the job has failed, since {plan.error}")
            if not self.size:
                _launcher.tell("failed")
            raise ProcessError(f"the controller refuses this process: {dismissal and dismissal.why}")
        why = dismissal.why if dismissal else "the job has finished" if plan and plan.is_over else ""
        if not why and self.size and self.is_preempted and (self.plan.waiting or self._is_controller_lost):
            self.before_leaving()
            why = "it got SIGTERM"
        if why:
            log.warning("huygens: this process is no longer needed: %s", why)
            raise Dismissed(why)

    def leave_preempted(self, error: Exception) -> NoReturn:
        """For an error after SIGTERM, which a scheduler also sends to a loader's workers."""
        log.warning("huygens: this process got SIGTERM, and then failed, so it saves what it has: %s", error)
        self.generation.close()
        self.before_leaving()
        raise Dismissed("it got SIGTERM") from None

    def wait(self, name: str, is_ready: Callable[[], object]) -> None:
        """Raises Dismissed or MigrationError if this process is not to go on."""
        controller, self._waiting = self._controller, (name, time.monotonic())
        try:
            while True:
                with controller.changed:
                    plan = controller.plan
                    if not controller.dismissal and not (plan and plan.error) and is_ready():
                        return
                self._raise_if_unwanted()
                with controller.changed:
                    if not controller.dismissal and controller.plan is plan and not is_ready():
                        controller.changed.wait(0.5)
        finally:
            self._waiting = None

    def pause(self) -> None:
        until = time.monotonic() + _RETRY_S
        self.wait("a move", lambda: time.monotonic() >= until)

    def _provide(self, request: Request) -> AbstractContextManager[Reply]:
        return self.providers[request.subject](request)

    def wait_for_rank(self) -> None:
        controller, is_restarted = self._controller, _launcher.RESTARTED_VARIABLE in os.environ
        controller.start()
        deadline = time.monotonic() + (_RESTARTED_WAIT_S if is_restarted else math.inf)
        self.wait("", lambda: controller.own_ip or time.monotonic() > deadline)
        if not controller.own_ip:
            _launcher.tell("failed")
            raise ProcessError(
                "no controller answers, so the job may have ended while this spare was starting"
            )
        self._peers = Peers(
            job_network_ip(self.uses_gpu) or controller.own_ip, controller.secret, self._provide
        )
        self.report_now(address=self._peers.address)

        def has_rank() -> bool:
            if controller.plan and self.worker in controller.plan.ranks:
                self.rank, self.size = controller.plan.ranks.index(self.worker), len(controller.plan.ranks)
            return self.size > 0

        self.wait("", has_rank)
        _launcher.tell("assigned")

    def wait_for_end(self, *, can_rejoin: bool = True) -> bool:
        """False if another generation needs this rank first."""

        def is_needed() -> bool:
            return can_rejoin and self.is_outdated and not self.plan.is_over

        self.report_now(is_done=True)
        self.wait("the end of the job", lambda: self.plan.is_over or is_needed() or self._is_controller_lost)
        if is_needed():
            return False
        _launcher.tell("finished")
        return True

    def wait_for_release(self, holdings: Holdings, gives_up: Callable[[], object] = bool) -> Plan | None:
        """Waits until every rank of a later generation has stopped. A replaced rank waits until dismissed."""
        if (failures := self.generations.failures) > 1:
            time.sleep(min(0.1 * failures, 5))
        while True:
            self.wait("a move", lambda: self.is_outdated or gives_up())
            number = self.plan.generation
            self.report_now(ready=number, holdings=holdings, is_done=False)

            def is_released(number: int = number) -> bool:
                return bool(
                    self.plan.generation != number or (self.plan.release and self.worker in self.plan.ranks)
                )

            self.wait("a move", lambda: is_released() or gives_up())
            if (plan := self.plan).generation == number and plan.release and self.worker in plan.ranks:
                return plan
            if gives_up():
                self.report_now(ready=0)
                return None

    def join(self, plan: Plan, *, sums_on_gpu: bool = False) -> None:
        """Forms the groups of a generation that is released. Raises Interrupted."""
        self.peers.disconnect()
        self.generations.form(
            plan.generation, self.rank, self.size, self.peers.address[0], sums_on_gpu=sums_on_gpu
        )

    def report_joined(self, step: int) -> None:
        self.generations.failures = 0
        self.report_now(joined=self.number, step=step, holdings=Holdings(), **self._status())

    def report_error(self, error: BaseException) -> None:
        if self._is_closed or isinstance(error, Dismissed | Interrupted) or not self.size:
            return
        if isinstance(error, ProcessError):
            if not self.plan.is_over:
                self.notify(str(error))
            return
        where = trainers_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        self.report_now(raised=Raised(printable(f"{type(error).__name__}: {error}")[:600], where[-300:]))
        with self._controller.changed:
            self._controller.changed.wait_for(lambda: self.plan.is_over, _AFTER_RAISING_S)

    def leave(self) -> None:
        """Leaves the job, but keeps the groups for the trainer's last collectives."""
        if not self._is_closed:
            self._is_closed = True
            if self._hung_exit:
                self._hung_exit.cancel()
            if (plan := self._controller.plan) and plan.is_over:
                _launcher.tell("failed" if plan.error else "finished")
            self._controller.close()
            if self._peers:
                self._peers.close()

    def close(self) -> None:
        self.leave()
        self.generations.close()
