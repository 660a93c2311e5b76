"""The errors that the library raises."""


class HuygensError(Exception):
    """The base of every error below."""


class NotRunning(HuygensError):
    """No daemon can be reached through the run directory."""


class NotSynced(HuygensError):
    """The daemon has no mesh time that can be trusted."""


class AmbiguousTime(HuygensError):
    """The system clock showed this reading twice, because it was stepped back."""


class OutOfRange(HuygensError):
    """The system clock never showed this reading, or did so too long ago."""


class Timeout(HuygensError, TimeoutError):
    """No answer came in the time allowed."""


class Unavailable(HuygensError):
    """The daemon has no current view of what was asked."""


class UnknownHost(HuygensError):
    """The mesh has no host of that name, or the hosts share no such network."""


class NotPermitted(HuygensError):
    """This user may not do that."""


class CursorExpired(HuygensError):
    """The daemon cannot give every event after this cursor. Start again from a snapshot."""


class StreamStale(HuygensError):
    """Events may be happening that the stream does not show. Watch again from the last cursor."""


class ConfigError(HuygensError):
    """A configuration or key file cannot be used. The message names the file, the cause and the fix."""
