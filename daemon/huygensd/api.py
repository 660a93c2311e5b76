"""The JSON API under /v1/. Everything in it only reads. See docs/api.md."""

import re
from urllib.parse import parse_qsl

import msgspec

from huygens._config import Config
from huygens._errors import HuygensError, Timeout, UnknownHost
from huygens._json import time_to_json
from huygens._types import NAME_PATTERN, NETWORK_PATTERN, Delay, check_delay_arguments
from huygens._units import SECOND
from huygens.core import views
from huygens.core.messages import PathQuestion
from huygens.linux.page_reader import PageReader
from huygensd.driver import Driver
from huygensd.http import Response
from huygensd.inquiries import Inquiries

_STATUSES = {UnknownHost: 404, Timeout: 504}
_ROUTES = "/v1/status, /v1/time, /v1/peers, /v1/clocks, /v1/delays and /v1/delay?src=A&dst=B"


class _DelayQuery(msgspec.Struct, forbid_unknown_fields=True):
    src: str
    dst: str
    network: str | None = None
    window: float = 10
    timeout: float = 3


def _json(status: int, document: object) -> Response:
    return Response(status, "application/json", msgspec.json.encode(document) + b"\n")


def _error(status: int, kind: str, message: str) -> Response:
    return _json(status, {"error": kind, "message": message})


class Api:
    def __init__(self, config: Config, driver: Driver, inquiries: Inquiries) -> None:
        self._driver, self._inquiries = driver, inquiries
        self._page = PageReader(str(config.run_dir))

    async def answer(self, target: str) -> Response:
        path, _, query = target.partition("?")
        try:
            match path:
                case "/v1/status":
                    return _json(200, self._driver.status(await self._inquiries.hosts()))
                case "/v1/time":
                    return _json(200, time_to_json(self._page.now()))
                case "/v1/peers":
                    return _json(200, views.peers(self._driver.node, self._driver.now_ns()))
                case "/v1/clocks":
                    return _json(200, await self._inquiries.clocks())
                case "/v1/delays":
                    return _json(200, await self._inquiries.delays())
                case "/v1/delay":
                    return _json(200, await self._delay(query))
        except HuygensError as error:
            return _error(_STATUSES.get(type(error), 503), type(error).__name__, str(error))
        except (ValueError, msgspec.ValidationError) as error:
            return _error(400, "BadRequest", str(error))
        return _error(404, "NotFound", f"the routes are {_ROUTES}")

    async def _delay(self, query: str) -> Delay:
        asked = msgspec.convert(dict(parse_qsl(query, keep_blank_values=True)), _DelayQuery, strict=False)
        check_delay_arguments(asked.src, asked.dst, asked.window, asked.timeout)
        for name in (asked.src, asked.dst):
            if not re.search(NAME_PATTERN, name):
                raise UnknownHost(f"the mesh has no host named {name[:300]!r}")
        if asked.network is not None and not re.search(NETWORK_PATTERN, asked.network):
            raise UnknownHost(f"the mesh has no network named {asked.network[:300]!r}")
        question = PathQuestion(asked.src, asked.dst, asked.network, round(asked.window * SECOND))
        return await self._inquiries.delay(question, asked.timeout)
