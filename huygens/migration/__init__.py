"""Moves a rank of a data-parallel PyTorch job to a spare, without a restart. See docs/guides/migration.md."""

try:
    from huygens.migration._job import Job
except ModuleNotFoundError as _error:
    if _error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "huygens.migration needs PyTorch: pip install 'huygens-sync[torch]'", name="torch"
    ) from None
from huygens.migration._protocol import MigrationError
from huygens.migration._worker_session import Dismissed

__all__ = ["Dismissed", "Job", "MigrationError"]
