"""Takes up a changed configuration file, as far as a running daemon can."""

import logging
from collections.abc import Callable

from huygens._config import Config, changed_keys, load_config
from huygens._errors import ConfigError
from huygensd.host.key_watch import KeyWatch
from huygensd.host.resolver import Resolver
from huygensd.notices import Notices

log = logging.getLogger(__name__)

_RELOADED = "coordinators", "key_file", "references", "clock.reference_error"


def _references(config: Config) -> str:
    return ", ".join(map(str, config.references or config.coordinators))


class Reloader:
    def __init__(
        self,
        config: Config,
        reconfigure: Callable[[Config], None],
        key_watch: KeyWatch,
        resolver: Resolver,
        notices: Notices,
    ) -> None:
        self._started = self._config = config
        self._reconfigure, self._notices = reconfigure, notices
        self._key_watch, self._resolver = key_watch, resolver

    def reload(self) -> None:
        problem = None
        try:
            # A pipe was used up at the start, and opening it again could wait for ever.
            if self._config.path.is_file() or not self._config.path.exists():
                self._apply(load_config(self._config.path, self._config.name))
        except (ConfigError, OSError) as error:
            problem = f"the settings read earlier stay in use: {str(error).splitlines()[0]}"
        else:
            if waiting := [key for key in changed_keys(self._started, self._config) if key not in _RELOADED]:
                problem = f"restart huygensd to take up the new `{'`, `'.join(waiting)}`"
        self._notices.set("reload", problem)
        self._key_watch.reload(self._config.key_file)

    def _apply(self, config: Config) -> None:
        changed = [key for key in changed_keys(self._config, config) if key in _RELOADED]
        before, after = _references(self._config), _references(config)
        self._config = config
        self._reconfigure(config)
        if "coordinators" in changed:
            self._resolver.relist(config.coordinators)
        log.info("reloaded %s%s", config.path, f", with new `{'`, `'.join(changed)}`" if changed else "")
        if before != after:
            why = "" if config.references else ", since the coordinators are the references by default"
            log.warning("the references are now %s, and were %s%s", after, before, why)
