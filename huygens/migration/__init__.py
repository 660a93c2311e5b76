"""Moves a rank of a PyTorch job to a spare, without a restart. See docs/guides/migration.md."""

import importlib
from typing import TYPE_CHECKING, Any

from huygens.migration._errors import Dismissed, MigrationError

if TYPE_CHECKING:
    from huygens.migration._job import Job
    from huygens.migration._world import World, init_process_group

__all__ = ["Dismissed", "Job", "MigrationError", "World", "init_process_group"]


def __getattr__(name: str) -> Any:
    """PyTorch is imported late, so that the controller and the launcher run without it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f"{__name__}.{'_job' if name == 'Job' else '_world'}"), name)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        raise ModuleNotFoundError(
            "huygens.migration needs PyTorch: pip install torch", name="torch"
        ) from None
