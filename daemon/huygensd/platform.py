"""The oscillator, the port and the page that the daemon runs on. Only the demo and tests replace them."""

from collections.abc import Callable

from huygens._config import Endpoint
from huygens.core.clock.history_recorder import HistoryRecorder
from huygens.linux.clocks import raw_ns
from huygens.linux.page_writer import PageWriter
from huygens.linux.sockets import Port
from huygensd.clock.publisher import Publisher
from huygensd.clock.reference_error import ReferenceClockError
from huygensd.notices import Notices


class Platform:
    is_simulated = False
    now_ns: Callable[[], int] = staticmethod(raw_ns)
    publisher: Callable[[PageWriter, ReferenceClockError, HistoryRecorder | None, Notices], Publisher] = (
        Publisher
    )

    def open_port(self, listen: Endpoint) -> Port:
        return Port(listen)

    def start(self, stop: Callable[[], None]) -> None:
        """Takes the call that stops the daemon."""

    def reload(self) -> None:
        """On SIGHUP."""
