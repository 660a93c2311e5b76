"""Takes up a changed configuration file, as far as a running daemon can."""

import logging

from huygens._config import Config, changed_keys, load_config
from huygens._errors import ConfigError
from huygensd.driver import Driver
from huygensd.host.key_watch import KeyWatch
from huygensd.host.resolver import Resolver

log = logging.getLogger(__name__)

_RELOADED = "coordinators", "key_file", "references", "clock.reference_error"


def _references(config: Config) -> str:
    return ", ".join(map(str, config.references or config.coordinators))


class Reloader:
    def __init__(self, config: Config, driver: Driver, key_watch: KeyWatch, resolver: Resolver) -> None:
        self._started = self._config = config
        self._driver, self._key_watch, self._resolver = driver, key_watch, resolver

    def reload(self) -> None:
        problems = self._driver.problems
        problems.pop("reload", None)
        try:
            # A pipe was used up at the start, and opening it again could wait for ever.
            if self._config.path.is_file() or not self._config.path.exists():
                self._apply(load_config(self._config.path, self._config.name))
        except (ConfigError, OSError) as error:
            problems["reload"] = f"the settings read earlier stay in use: {str(error).splitlines()[0]}"
        else:
            if waiting := [key for key in changed_keys(self._started, self._config) if key not in _RELOADED]:
                problems["reload"] = f"restart huygensd to take up the new `{'`, `'.join(waiting)}`"
        self._key_watch.reload(self._config.key_file)

    def _apply(self, config: Config) -> None:
        changed = [key for key in changed_keys(self._config, config) if key in _RELOADED]
        before, after = _references(self._config), _references(config)
        self._config, self._driver.own_error.configured_ns = config, config.reference_error_ns
        labels = tuple(map(str, config.coordinators))
        self._driver.node.reconfigure(self._driver.now_ns(), labels, config.references)
        if "coordinators" in changed:
            self._resolver.relist(config.coordinators)
        log.info("reloaded %s%s", config.path, f", with new `{'`, `'.join(changed)}`" if changed else "")
        if before != after:
            why = "" if config.references else ", since the coordinators are the references by default"
            log.warning("the references are now %s, and were %s%s", after, before, why)
