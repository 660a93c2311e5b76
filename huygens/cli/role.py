"""Tells from the configuration alone whether this host is a reference, as the daemon will find."""

import contextlib

from huygens._config import Config
from huygens.core.protocol.address import is_loopback
from huygens.linux import addresses


def is_reference(config: Config) -> bool:
    if config.references is not None:
        return config.name in config.references
    for endpoint in config.coordinators:
        with contextlib.suppress(OSError):
            for remote in addresses.resolve(endpoint):
                if remote.port == config.listen.port and (
                    is_loopback(remote.ip) or addresses.interfaces_of([remote.ip])
                ):
                    return True
    return False
