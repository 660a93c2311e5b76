"""Debian's serf with its defaults, an agent on each of a lab's hosts."""

import subprocess
import threading
import time

from benchmarks.lab import address
from benchmarks.peers import program
from support.daemons import eventually


class Serf:
    def __init__(self, lab, watcher):
        self._lab, self._watcher, self._lines = lab, lab.daemons[watcher], []
        self._agents = {}
        for index in (watcher, *(each for each in range(len(lab.daemons)) if each != watcher)):
            self._start(index, watcher)
        self._seed = watcher
        self._wait_for_all()

    def _start(self, index, watcher):
        daemon, is_watcher = self._lab.daemons[index], index == watcher
        joins = [] if is_watcher else [f"-retry-join={address(watcher + 1)}", "-retry-interval=1s"]
        command = [
            *daemon.prefix,
            program("serf"),
            "agent",
            f"-node={daemon.name}",
            f"-bind={address(index + 1)}",
            *joins,
        ]
        agent = self._agents[index] = self._lab.fleet.spawn(
            command,
            stdout=subprocess.PIPE if is_watcher else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if is_watcher:
            lines, agent.stdout = agent.stdout, None
            threading.Thread(
                target=lambda: [self._lines.append((time.monotonic(), each)) for each in lines], daemon=True
            ).start()

    def _wait_for_all(self):
        command = [*self._watcher.prefix, program("serf"), "members", "-status=alive"]
        count = len(self._agents)
        eventually(lambda: len(subprocess.run(command, capture_output=True).stdout.splitlines()) == count, 90)

    def failed_after_s(self, index, since):
        """From then until the watcher's agent logs that the host has failed."""
        words = f"EventMemberFailed: {self._lab.daemons[index].name} "
        return (
            eventually(lambda: [came for came, line in self._lines if came > since and words in line], 60)[0]
            - since
        )

    def stop(self, index):
        """An agent that was cut off would come back with false reports of the others' deaths."""
        self._agents[index].kill()
        self._agents[index].wait()

    def resolve_partition(self, index):
        self._start(index, self._seed)
        self._wait_for_all()
