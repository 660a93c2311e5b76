"""Follows a real daemon's events in the background, noting when each came."""

import threading
import time

import huygens
from support.daemons import synced


class Watcher:
    def __init__(self, client):
        self.events, self.errors, self._client = [], [], client
        self._cursor, self._stopping = client.snapshot().cursor, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _run(self):
        while not self._stopping.is_set():
            try:
                for event in self._client.watch(self._cursor, timeout=1):
                    self.events.append((time.monotonic(), event))
                    self._cursor = event.cursor
            except (huygens.StreamStale, huygens.NotRunning, huygens.Unavailable) as error:
                self.errors.append(error)
                time.sleep(0.2)
            except huygens.CursorExpired as error:
                self.errors.append(error)
                self._cursor = None

    def opened(self):
        return [event for _, event in self.events if event.phase == "opened"]

    def wait_for(self, kind, host, phase="opened", since=0.0, seconds=20):
        """The event, and how long after `since` it came; None and infinity if it did not."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            for came, event in self.events:
                if came >= since and (event.kind, event.host, event.phase) == (kind, host, phase):
                    return event, came - since
            time.sleep(0.05)
        return None, float("inf")


def watching(daemons):
    """Starts them, and watches from the third."""
    synced(daemons)
    time.sleep(3)  # for the baselines
    return Watcher(daemons[2].client)


def severe(watcher):
    """A busy machine can stall a daemon for long enough to be missed."""
    return [
        (each.kind, each.host)
        for each in watcher.opened()
        if each.kind not in ("host_suspect", "agent_lost", "clock_unsynced")
    ]
