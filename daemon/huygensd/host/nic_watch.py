"""Keeps hardware timestamps switched on, and says why where they cannot be had."""

import asyncio
import functools
import logging
import os
import time
from collections.abc import Sequence

from huygens._config import Config
from huygens._errors import ConfigError
from huygens.core.links.table import LinkTable
from huygens.linux import addresses, nics
from huygens.linux.nics import Nic, NicError, NicUnsupported
from huygens.linux.sockets import Port
from huygensd.host.tuning import HOST
from huygensd.notices import Notices
from huygensd.threads import in_thread

log = logging.getLogger(__name__)


def _explain(causes: Sequence[NicError]) -> str | None:
    return f"software timestamps are used, since {'; and '.join(map(str, causes))}" if causes else None


class NicWatch:
    def __init__(self, config: Config, links: LinkTable, port: Port, notices: Notices) -> None:
        self._config, self._links, self._port, self._notices = config, links, port, notices
        self._nics: dict[str, Nic] = {}
        self._refusals: dict[str, tuple[float, NicUnsupported]] = {}
        if config.timestamping == "hardware":
            found, failures = self._check([])
            if failures:
                raise ConfigError(
                    f'{config.path}: `timestamping`: {failures[0]}. "auto" falls back to software.'
                )
            self._use(found, failures)

    def close(self) -> None:
        for nic in self._nics.values():
            os.close(nic.clock)

    async def run(self) -> None:
        while self._config.timestamping != "software":
            ips = [each.ip for each in self._links.plan.addresses.primary]
            if ips or self._config.interfaces:
                self._use(*await in_thread(functools.partial(self._check, ips)))
            await asyncio.sleep(HOST.nic_check_s if ips or self._config.interfaces else HOST.await_address_s)

    def _check(self, ips: list[str]) -> tuple[dict[str, Nic], list[NicError]]:
        """May block: these calls wait for whoever is configuring the network."""
        found, failures = {}, list[NicError]()
        for name in self._config.interfaces or addresses.interfaces_of(ips):
            if (refusal := self._refusals.get(name)) and time.monotonic() - refusal[0] < HOST.nic_ask_again_s:
                failures.append(refusal[1])
                continue
            nic = known = self._nics.get(name)
            try:
                if not nic or not nics.is_current(nic):
                    nic = nics.open_nic(name)
                if nic.capabilities.needs_ptp:
                    self._port.listen_for_ptp(name)
                nics.switch_on(nic)
                found[name] = nic
            except NicError as failure:
                failures.append(failure)
                if isinstance(failure, NicUnsupported):
                    self._refusals[name] = time.monotonic(), failure
                if nic and nic is not known:
                    os.close(nic.clock)
        return found, failures

    def _use(self, found: dict[str, Nic], failures: list[NicError]) -> None:
        if found != self._nics:
            before = set(self._nics.values())
            try:
                self._port.use_nics(list(found.values()))
                self._nics = found
            except OSError as error:
                failures.append(NicError(f"the kernel refuses hardware timestamps: {error.strerror}"))
            for nic in (before | set(found.values())) - set(self._nics.values()):
                os.close(nic.clock)
            for nic in set(self._nics.values()) - before:
                log.info(
                    "%s gives hardware timestamps, and its clock is read by the %s method",
                    nic.name,
                    nic.method,
                )
        is_auto = self._config.timestamping == "auto"
        expected = [each for each in failures if isinstance(each, NicUnsupported) and is_auto]
        wrong = [each for each in failures if each not in expected]
        self._notices.set("nics", _explain(wrong), _explain(expected))
