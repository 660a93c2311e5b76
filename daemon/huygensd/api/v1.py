"""The JSON API under /v1/. Everything in it only reads. See docs/reference/api.md."""

import re

import msgspec

from huygens._config import Config
from huygens._errors import UnknownHost
from huygens._fabric import check_trace_arguments
from huygens._incidents import check_history_seconds
from huygens._json import to_json
from huygens._types import NAME_PATTERN, NETWORK_PATTERN, check_delay_arguments
from huygens._units import SECOND
from huygens.core.protocol.messages import PathQuestion
from huygens.linux.page_reader import PageReader
from huygens.linux.run_dir import CONTROL
from huygensd.api import routes
from huygensd.api.http import Response
from huygensd.api.query_client import QueryClient
from huygensd.api.watch import Watch
from huygensd.status import StatusSource

_NAMES = (
    "status",
    "time",
    "peers",
    "clocks",
    "delays",
    "delay",
    "fabric",
    "trace",
    "snapshot",
    "incident_history",
    "watch",
    "control",
)


class _DelayQuery(msgspec.Struct, forbid_unknown_fields=True):
    src: str
    dst: str
    network: str | None = None
    window: float = 10
    timeout: float = 3


class _TraceQuery(msgspec.Struct, forbid_unknown_fields=True):
    src: str
    dst: str
    network: str | None = None
    timeout: float = 20


class _HistoryQuery(msgspec.Struct, forbid_unknown_fields=True):
    seconds: float


class _WatchQuery(msgspec.Struct, forbid_unknown_fields=True):
    after: str | None = None


def _question(asked: _DelayQuery | _TraceQuery, window_s: float) -> PathQuestion:
    for name in (asked.src, asked.dst):
        if not re.search(NAME_PATTERN, name):
            raise UnknownHost(f"the mesh has no host named {name[:300]!r}")
    if asked.network is not None and not re.search(NETWORK_PATTERN, asked.network):
        raise UnknownHost(f"the mesh has no network named {asked.network[:300]!r}")
    return PathQuestion(asked.src, asked.dst, asked.network, round(window_s * SECOND))


class Api:
    def __init__(self, config: Config, source: StatusSource, queries: QueryClient, watch: Watch) -> None:
        self._source, self._queries, self._watch = source, queries, watch
        self._page, self._control = PageReader(str(config.run_dir)), config.state_dir / CONTROL
        self.handle = routes.handler(self._answer, [f"/v1/{name}" for name in _NAMES])

    async def _answer(self, path: str, query: str) -> object:
        match path:
            case "/v1/status":
                return to_json(self._source.status(await self._queries.hosts()))
            case "/v1/time":
                return to_json(self._page.now())
            case "/v1/peers":
                return self._source.peers()
            case "/v1/clocks":
                return await self._queries.clocks()
            case "/v1/delays":
                return await self._queries.delays()
            case "/v1/delay":
                asked = routes.arguments(query, _DelayQuery)
                check_delay_arguments(asked.src, asked.dst, asked.window, asked.timeout)
                return await self._queries.delay(_question(asked, asked.window), asked.timeout)
            case "/v1/fabric":
                return await self._queries.fabric()
            case "/v1/trace":
                trace = routes.arguments(query, _TraceQuery)
                check_trace_arguments(trace.src, trace.dst, trace.timeout)
                return await self._queries.trace(_question(trace, 0), trace.timeout)
            case "/v1/snapshot":
                return to_json(await self._watch.snapshot())
            case "/v1/incident_history":
                check_history_seconds(seconds := routes.arguments(query, _HistoryQuery).seconds)
                return to_json(await self._watch.history(seconds))
            case "/v1/watch":
                lines = await self._watch.watch(routes.arguments(query, _WatchQuery).after)
                return Response(200, "application/x-ndjson", lines)
        return {"socket": str(self._control)}
