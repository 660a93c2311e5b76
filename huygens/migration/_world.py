"""Starts torch.distributed on a backend whose ranks can move."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from huygens.migration import _launcher
from huygens.migration._backend.process_group import BACKEND, Collectives
from huygens.migration._backend.setup_log import SetupLog
from huygens.migration._backend.wrappers import Wrappers
from huygens.migration._errors import Interrupted, MigrationError, ProcessError
from huygens.migration._protocol import Holdings, Plan
from huygens.migration._worker.peers import Reply, Request
from huygens.migration._worker.session import Session, check_backend


def lost_in_setup() -> BaseException:
    return ProcessError("a rank was lost before the first step, so every rank has to be started again")


class World:
    """This process's place in a job. Give it to `Job`."""

    def __init__(self, session: Session) -> None:
        self._session, self._setup, self._has_job = session, SetupLog(), False
        session.providers["setup"] = self._provide_setup
        self._first_plan = self._join_or_replay()  # None on a spare
        self._collectives = Collectives(session, self._setup, session.close)
        self._wrappers = Wrappers(self._collectives)

    @property
    def rank(self) -> int:
        return self._session.rank

    @property
    def size(self) -> int:
        return self._session.size

    @contextlib.contextmanager
    def _provide_setup(self, _: Request) -> Iterator[Reply]:
        yield [self._setup.shared or b""]

    def _join_or_replay(self) -> Plan | None:
        """The first ranks set up together. One that comes later fetches what their collectives returned."""
        session = self._session
        while True:
            if address := session.plan.setup_from:
                with (
                    contextlib.suppress(OSError),
                    session.peers.fetch(address, Request("setup")) as (data, _),
                ):
                    self._setup.load(data, session.rank)
                    session.report_now(is_set_up=True)
                    return None
                session.pause()
            elif plan := session.wait_for_release(Holdings(), gives_up=lambda: session.plan.setup_from):
                with contextlib.suppress(Interrupted):
                    session.join(plan)
                    session.generation.lifetime.interruption = lost_in_setup
                    return plan
                session.generation.close()

    def _new_group(self, options: Any, _: object) -> Any:
        ranks = options.global_ranks_in_group or range(self.size)
        return self._collectives.new_group(options.group_id, ranks)

    def _report_uncaught(self) -> None:
        def report(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
            previous(kind, error, traceback)
            self._session.report_error(error)

        previous, sys.excepthook = sys.excepthook, report


def _warm_up() -> None:
    """Torch imports seconds' worth of modules on first use. A spare would do so while the job waits."""
    torch.optim.SGD([torch.nn.Parameter(torch.zeros(1))]).step()
    gc.collect()


def _choose_gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise MigrationError('backend="nccl" needs a GPU, and torch finds none')
    if "LOCAL_RANK" in os.environ and not torch.cuda.is_initialized():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def init_process_group(
    controller: str, backend: str = "gloo", *, spare: bool = False, host: str | None = None
) -> World:
    """Call it in place of torch's, before the model is built. It waits until this process has a rank.

    `spare` keeps it from taking a rank at the job's start. `host` is this host's name in the mesh.
    """
    check_backend(backend)
    if dist.is_initialized():
        raise MigrationError("torch.distributed has been started already: call this in place of torch's own")
    if "TORCHELASTIC_RUN_ID" in os.environ and _launcher.STATUS_VARIABLE not in os.environ:
        _launcher.restart_under_launcher()
    _warm_up()
    gpu = _choose_gpu() if backend == "nccl" else None
    session = Session(controller, host, f"torch.distributed on {backend}", gpu, is_spare=spare)
    atexit.register(session.close)
    try:
        session.wait_for_rank()
        world = World(session)
        os.environ.update(RANK=str(world.rank), WORLD_SIZE=str(world.size))
        dist.Backend.register_backend(BACKEND, world._new_group, extended_api=True, devices=["cpu", "cuda"])
        dist.init_process_group(BACKEND, store=dist.HashStore(), rank=world.rank, world_size=world.size)
    except BaseException as error:
        session.report_error(error)
        session.close()
        raise
    world._report_uncaught()
    return world
