"""The processes that are connected to a controller, and what each last reported."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from huygens.migration._protocol import NO_STEP, SILENCE_TIMEOUT_S, Hello, Worker, WorkerReport

_RECONNECT_S = 5.0  # a connection that ends after a silence may have been lost to the network


@dataclass
class WorkerRecord:
    hello: Hello
    last_heard: float
    report: WorkerReport = field(default_factory=WorkerReport)
    exited: float = math.inf  # the time from which it counts as dead


class Workers:
    def __init__(self) -> None:
        self.records: dict[str, WorkerRecord] = {}

    def is_stale_hello(self, hello: Hello) -> bool:
        record = self.records.get(hello.worker.id)
        return bool(record and record.hello.attempt > hello.attempt)

    def admit(self, now: float, hello: Hello) -> None:
        record = self.records.setdefault(hello.worker.id, WorkerRecord(hello, now))
        record.hello, record.last_heard, record.exited = hello, now, math.inf

    def on_exit(self, now: float, worker: str) -> None:
        """Its kernel closed the connection. Silence alone never counts: a rank may only be stalled."""
        if record := self.records.get(worker):
            record.exited = now + _RECONNECT_S * (now - record.last_heard > SILENCE_TIMEOUT_S)

    def forget_exited(self, now: float, assigned: Collection[Worker]) -> None:
        self.records = {
            key: each
            for key, each in self.records.items()
            if each.exited > now or each.hello.worker in assigned
        }

    def report(self, worker: Worker | None) -> WorkerReport:
        return self.records[worker.id].report if worker and worker.id in self.records else WorkerReport()

    def silent_s(self, now: float, worker: Worker) -> float:
        return now - self.records[worker.id].last_heard if worker.id in self.records else math.inf

    def holds_state(self, worker: Worker) -> bool:
        """One that has yet to find this controller is taken to."""
        return worker.id not in self.records or self.report(worker).step != NO_STEP

    def idle(self, now: float, taken: Collection[Worker | None]) -> list[Hello]:
        """Those that could take a rank, in the order in which they should. A host's come together."""
        free = (
            each.hello
            for each in self.records.values()
            if each.hello.worker not in taken
            and each.exited == math.inf
            and now - each.last_heard < SILENCE_TIMEOUT_S
            and each.report.address[1]
            and not each.report.is_preempted
        )
        return sorted(free, key=lambda each: (each.is_spare, each.worker.host, each.local_rank))
