"""Calls to a Kubernetes API server, as plain JSON, with a readable message for every failure."""

import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from huygens.bridges.bridge import SchedulerError

_TIMEOUT_S = 4  # much shorter than the Lease's duration
_LIST_TIMEOUT_S = 60
Object = dict[str, Any]


class Conflict(SchedulerError):
    """Somebody changed the object since it was read."""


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
        settings.retries = 0
        api = client.ApiClient(settings)
        self.core, self.coordination = client.CoreV1Api(api), client.CoordinationV1Api(api)
        self._host = settings.host

    def call(self, method: Callable[..., Any], *arguments: object, **options: object) -> Object | None:
        """None if there is no such object."""
        timeout_s = _LIST_TIMEOUT_S if "limit" in options else _TIMEOUT_S
        try:
            response = method(*arguments, _preload_content=False, _request_timeout=timeout_s, **options)
            document: Object = json.loads(response.data)
        except client.ApiException as error:
            if error.status == 404:
                return None
            raise (Conflict if error.status == 409 else SchedulerError)(self._error_message(error)) from None
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            cause = type(getattr(error, "reason", None) or error).__name__
            raise SchedulerError(f"the API server {self._host} cannot be reached ({cause})") from None
        return document

    def _error_message(self, error: Any) -> str:
        try:
            message = str(json.loads(error.body)["message"])
        except (ValueError, TypeError, LookupError):
            message = str(error.reason)
        return f"the API server {self._host} says {error.status}: {' '.join(message.split())[:300]}"
