"""Shows a migration on this machine, in about a minute and without root: make demo-migration

It trains twice with train_transformer.py, sharded by FSDP2. The second time a host goes silent, and the
weights still come out the same. The five hosts are the daemons of `huygens demo`, whose private helpers only
set up the example.
"""

import contextlib
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from queue import SimpleQueue

from huygens.cli.demo.fleet import DemoHost, fleet

TRAINER = Path(__file__).with_name("train_transformer.py")
CUT_AT = "rank 0, step 50:"
SECRET = secrets.token_hex()


def free_ports() -> int:
    """The first of two in a row."""
    for port in range(29600, 30000, 2):
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 1)),
        ):
            return port
    sys.exit("no port from 29600 to 30000 is free")


@contextlib.contextmanager
def running(host: DemoHost, lines: SimpleQueue[tuple[DemoHost, str]], *command: object) -> Iterator[int]:
    environment = os.environ | {"HUYGENS_RUN_DIR": str(host.folder / "run"), "OMP_NUM_THREADS": "1"}
    environment["HUYGENS_JOB_TOKEN"] = SECRET
    process = subprocess.Popen(
        [sys.executable, *map(str, command)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )

    def relay() -> None:
        for line in process.stdout or ():
            lines.put((host, line.rstrip()))
        if process.wait() > 0:
            lines.put((host, "FAILED"))

    threading.Thread(target=relay, daemon=True).start()
    try:
        yield process.pid
    finally:
        process.kill()
        process.wait()


def train(hosts: list[DemoHost], *, cuts: bool) -> set[str]:
    """Returns the final weights' fingerprint, from each rank."""
    controller, *workers = hosts
    address, lines, weights = f"127.0.0.1:{free_ports()}", SimpleQueue[tuple[DemoHost, str]](), list[str]()
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            running(controller, lines, "-m", "huygens.cli", "migrate", "--ranks=3", "--listen", address)
        )
        command = TRAINER, address, "--steps=125", "--checkpoints", controller.folder / f"checkpoints-{cuts}"
        pids = {
            host.name: stack.enter_context(running(host, lines, *command, *["--spare"] * (index == 3)))
            for index, host in enumerate(workers[: 3 + cuts])
        }
        is_cut = False
        while len(weights) < 3:
            host, line = lines.get(timeout=120)
            if line == "FAILED":
                sys.exit(f"the process on {host.name} failed")
            if "with weights" in line:
                weights.append(line.split()[-1])
            if cuts and not line.startswith(("rank 1,", "rank 2,")) and "no controller" not in line:
                print(f"  {host.name:<6} {line.partition('Z  ')[2] or line}", flush=True)
            if cuts and line.startswith(CUT_AT) and not is_cut:  # the spare repeats that step
                is_cut = True
                print(
                    f"\n{host.name} goes silent, with a third of the model. Its sockets stay open, so the "
                    "others hang in their all-gather.\n"
                )
                os.kill(pids[host.name], signal.SIGSTOP)
                stack.enter_context(host.unplugged())
    return set(weights)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), fleet() as hosts:
        print("Five daemons start on loopback. Three FSDP2 ranks first train without a fault ...", flush=True)
        for host in hosts:
            host.client.wait_sync(60)
        baseline = train(hosts, cuts=False)
        print(f"Their weights are {', '.join(baseline)}. Now again, with a spare:\n", flush=True)
        is_same = len(baseline | train(hosts, cuts=True)) == 1
        print("\nThe weights are bit for bit the same." if is_same else "\nThe weights DIFFER.")
        sys.exit(not is_same)


if __name__ == "__main__":
    main()
