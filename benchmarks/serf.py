"""Debian's serf on a lab's hosts: with its defaults, with its fastest profile, and as a tuned library."""

import functools
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

from benchmarks.lab import address
from benchmarks.peers import program
from benchmarks.report import FOLDER
from support.daemons import eventually

TUNINGS = "serf, defaults", "serf, local profile", "serf, tuned library"
_FIRST_PORT = 7946


@functools.cache
def _tuned_program():
    built, source = FOLDER.absolute() / "serf_tuned", Path(__file__).with_name("serf_tuned.go")
    environment = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
    try:
        subprocess.run(["go", "build", "-o", built, source], env=environment, check=True)
    except (OSError, subprocess.CalledProcessError):
        print("This benchmark needs golang-go and golang-github-hashicorp-serf-dev.", file=sys.stderr)
        sys.exit(2)
    return built


class Serf:
    def __init__(self, lab, watcher, tuning):
        self._lab, self._watcher, self._tuning = lab, watcher, TUNINGS.index(tuning)
        self._agents, self._events = {}, []  # each event is when it came, "Join" or "Failed", and the host
        for index in (watcher, *(each for each in range(len(lab.daemons)) if each != watcher)):
            self.start(index)
        self.wait_for_all()

    def _command(self, name, ip):
        port, seed = _FIRST_PORT + self._tuning, address(self._watcher + 1)
        if self._tuning == 2:
            return [_tuned_program(), name, ip, str(port), seed]
        return [
            program("serf"),
            "agent",
            f"-node={name}",
            f"-bind={ip}:{port}",
            f"-rpc-addr=127.0.0.1:{port + 100}",
            f"-profile={('lan', 'local')[self._tuning]}",
            f"-retry-join={seed}:{port}",
            "-retry-interval=1s",
        ]

    def start(self, index):
        daemon, is_watcher = self._lab.daemons[index], index == self._watcher
        agent = self._agents[index] = self._lab.fleet.spawn(
            [*daemon.prefix, *self._command(daemon.name, address(index + 1))],
            stdout=subprocess.PIPE if is_watcher else subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if is_watcher:
            lines, agent.stdout = agent.stdout, None
            threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def _read(self, lines):
        for line in lines:
            if found := re.search(r"EventMember(Join|Failed): (\S+) ", line):
                self._events.append((time.monotonic(), *found.groups()))

    def wait_for_all(self):
        def states():
            return list({name: kind for _, kind, name in self._events}.values())

        eventually(lambda: states() == ["Join"] * len(self._agents), 90)

    def failed_after_s(self, index, since):
        """From then until the watcher's agent logs that the host has failed."""
        wanted = ["Failed", self._lab.daemons[index].name]
        return (
            eventually(lambda: [came for came, *what in self._events if came > since and what == wanted], 60)[
                0
            ]
            - since
        )

    def failures(self):
        return sum(kind == "Failed" for _, kind, _ in self._events)

    def stop(self, index):
        """An agent that was cut off would come back with false reports of the others' deaths."""
        self._agents[index].kill()
        self._agents[index].wait()
