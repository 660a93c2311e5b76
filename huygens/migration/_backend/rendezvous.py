"""The store through which one generation's ranks find each other. Its keys travel through the controller."""

import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Self

import torch.distributed as dist


class Rendezvous(dist.Store):
    """It takes the place of torch's TCPStore, which anyone can read and write.

    A wait has no timeout, since a rank may be loading for minutes. It ends when the generation does.
    """

    def __init__(self, publish: Callable[[str, bytes], None]) -> None:
        super().__init__()
        self._publish, self._values = publish, dict[str, bytes]()
        self._changed, self._is_closed = threading.Condition(), False

    def receive(self, key: str, value: bytes) -> None:
        with self._changed:
            self._values[key] = value
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def set(self, key: str, value: str | bytes) -> None:
        self.receive(key, data := value.encode() if isinstance(value, str) else bytes(value))
        self._publish(key, data)

    def check(self, keys: Sequence[str]) -> bool:
        return all(each in self._values for each in keys)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self.check(keys))
        if not self.check(keys):
            raise RuntimeError("the generation has ended")

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self._values[key]

    def clone(self) -> Self:
        return self
