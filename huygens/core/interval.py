"""The time between a host's reports. It is a second, unless a coordinator is overloaded and asks for more."""

from dataclasses import dataclass

MAX_INTERVAL_S = 10  # the counts of a flow are kept for so long


@dataclass(slots=True)
class Interval:
    """Shared by all the parts that wait for reports or replies."""

    seconds: int = 1

    def scaled(self, ns: int) -> int:
        """A wait that was chosen for one report a second."""
        return ns * self.seconds
