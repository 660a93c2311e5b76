"""The part of a host's configuration that the core acts on."""

from dataclasses import dataclass, field

from huygens._units import DAY
from huygens.core.estimator.stages import Method


@dataclass(frozen=True)
class Settings:
    name: str
    boot_id: str
    port: int
    coordinators: tuple[str, ...]  # as the operator wrote them; the driver supplies their addresses
    references: tuple[str, ...] | None = None  # None: the coordinators
    max_drift: float = 15e-6
    max_bound_ns: int | None = None  # None: no bound is too wide while its evidence is fresh
    forget_after_ns: int = DAY
    probes_subnets: bool = True  # False if the networks are configured
    labels: tuple[str, ...] = ()  # such as "rack=r12"
    dscps: dict[str, int] = field(default_factory=dict)  # by network
    method: Method = field(default_factory=Method)
