"""What the JSON routes share: their arguments, their answers and their errors."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar
from urllib.parse import parse_qsl

import msgspec

from huygens._errors import CursorExpired, HuygensError, Timeout, UnknownHost
from huygens._json import error_to_json
from huygensd.api.http import Handler, Response

_STATUSES = {UnknownHost: 404, CursorExpired: 410, Timeout: 504}
_T = TypeVar("_T")


def arguments(query: str, kind: type[_T]) -> _T:
    return msgspec.convert(dict(parse_qsl(query, keep_blank_values=True)), kind, strict=False)


def _json(status: int, document: object) -> Response:
    return Response(status, "application/json", msgspec.json.encode(document) + b"\n")


def handler(answer: Callable[[str, str], Awaitable[object]], paths: Collection[str]) -> Handler:
    """`answer` takes one of the paths and its query, and gives a document or a whole response."""

    async def handle(target: str) -> Response:
        path, _, query = target.partition("?")
        if path not in paths:
            return _json(404, {"error": "NotFound", "message": f"the routes are {', '.join(paths)}"})
        try:
            document = await answer(path, query)
        except HuygensError as error:
            return _json(_STATUSES.get(type(error), 503), error_to_json(error))
        except (ValueError, msgspec.ValidationError) as error:
            return _json(400, {"error": "BadRequest", "message": str(error)})
        return document if isinstance(document, Response) else _json(200, document)

    return handle
