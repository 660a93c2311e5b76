"""Moves a rank of a data-parallel PyTorch job to a spare, instead of restarting it. See docs/migration.md."""

try:
    from huygens.migration._job import Job
except ModuleNotFoundError as _error:
    if _error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "huygens.migration needs PyTorch: pip install 'huygens-sync[torch]'", name="torch"
    ) from None
from huygens.migration._member import Dismissed
from huygens.migration._protocol import MigrationError

__all__ = ["Dismissed", "Job", "MigrationError"]
