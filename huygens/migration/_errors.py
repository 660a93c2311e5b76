"""The ways in which a training process is stopped."""

from huygens import HuygensError


class MigrationError(HuygensError):
    """The job cannot go on in this process. The message says why."""


class ProcessError(MigrationError):
    """One that says nothing against the trainer's code, and so never ends the job."""


class Dismissed(SystemExit):
    """This process is no longer needed.

    Uncaught, it exits with 0, and skips what follows the training loop.
    """

    def __init__(self, why: str) -> None:
        super().__init__(0)
        self.why = why

    def __str__(self) -> str:
        return self.why


class Interrupted(BaseException):
    """The generation has ended. It is no Exception, so that a trainer's own handlers let it pass."""
