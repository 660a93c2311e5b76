"""Calls to a Kubernetes API server, as plain JSON, with a readable message for every failure."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from huygens.bridges import tuning
from huygens.bridges.scheduler import SchedulerError

Object = dict[str, Any]


class Conflict(SchedulerError):
    """Somebody changed the object since it was read."""


class Expired(SchedulerError):
    """The API server no longer has the version from which a list or watch was to continue."""


class NotFound(SchedulerError):
    """There is no such object."""


class Throttled(SchedulerError):
    """The API server asked for a wait, with Retry-After."""

    def __init__(self, message: str, wait_s: float) -> None:
        super().__init__(message)
        self.wait_s = wait_s


_ERRORS = {404: NotFound, 409: Conflict, 410: Expired}


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Cluster:
    def __init__(self, kubeconfig: Path | None) -> None:
        settings = client.Configuration()
        in_pod = (
            not kubeconfig and not os.environ.get("KUBECONFIG") and "KUBERNETES_SERVICE_HOST" in os.environ
        )
        try:
            if in_pod:
                config.load_incluster_config(settings)
            else:
                config.load_kube_config(kubeconfig and str(kubeconfig), None, settings, persist_config=False)
        except Exception as error:  # the loader lets through whatever YAML, base64 and plugins raise
            where = "the pod's service account" if in_pod else kubeconfig or "$KUBECONFIG or ~/.kube/config"
            cause = " ".join(str(error).split())[:200].rstrip(".")
            raise SchedulerError(f"{where} gives no way to a cluster: {cause}. See --kubeconfig.") from None
        if settings.api_key and not settings.auth_settings():
            raise SchedulerError(
                "this version of the Kubernetes client sends no token, as in 36.0.0. "
                f"Run: {sys.executable} -m pip install --upgrade kubernetes"
            )
        settings.retries = 0
        api = client.ApiClient(settings)
        self.core, self.coordination = client.CoreV1Api(api), client.CoordinationV1Api(api)
        self._host = settings.host
        # For each kind of request, so that a refused list does not cost the Lease.
        self._throttled: dict[str, tuple[float, str]] = {}

    def call(self, method: Callable[..., Any], *arguments: object, **options: object) -> Object | None:
        """None if there is no such object."""
        timeout_s = tuning.API_LIST_TIMEOUT_S if "limit" in options else tuning.API_TIMEOUT_S
        with contextlib.suppress(NotFound), self._request(method.__name__):
            response = method(*arguments, _preload_content=False, _request_timeout=timeout_s, **options)
            document: Object = json.loads(response.data)
            return document
        return None

    def watch(self, method: Callable[..., Any], version: str) -> Iterator[Object]:
        """The events after a version. The client's own Watch builds a model of each, which is slow."""
        with self._request(method.__name__):
            response = method(
                watch=True,
                resource_version=version,
                allow_watch_bookmarks=True,
                timeout_seconds=tuning.WATCH_S,
                _preload_content=False,
                _request_timeout=(tuning.API_TIMEOUT_S, tuning.WATCH_S + tuning.API_TIMEOUT_S),
            )
            with contextlib.closing(response):
                for event in map(json.loads, response):
                    if event["type"] == "ERROR":
                        status = event["object"]
                        retry_after = status.get("details", {}).get("retryAfterSeconds")
                        raise self._refusal(method.__name__, status["code"], status["message"], retry_after)
                    yield event

    @contextlib.contextmanager
    def _request(self, kind: str) -> Iterator[None]:
        until, message = self._throttled.get(kind, (0.0, ""))
        if (wait_s := until - time.monotonic()) > 0:
            raise Throttled(message, wait_s)
        try:
            yield
        except client.ApiException as error:
            retry_after = (error.headers or {}).get("Retry-After")
            raise self._refusal(kind, error.status, _message(error), retry_after) from None
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            cause = type(getattr(error, "reason", None) or error).__name__
            raise SchedulerError(f"the API server {self._host} cannot be reached ({cause})") from None

    def _refusal(self, kind: str, status: Any, text: str, retry_after: object) -> SchedulerError:
        message = f"the API server {self._host} says {status}: {' '.join(text.split())[:300]}"
        if not str(retry_after).isdecimal():  # the API server gives seconds, never a date
            return _ERRORS.get(status, SchedulerError)(message)
        wait_s = min(max(int(str(retry_after)), 1), tuning.MAX_RETRY_AFTER_S)
        self._throttled[kind] = time.monotonic() + wait_s, message
        return Throttled(message, wait_s)


def _message(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (ValueError, TypeError, LookupError):
        return str(error.reason)
