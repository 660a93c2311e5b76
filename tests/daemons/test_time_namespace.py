"""A reader in a container: not root, in its own time namespace, with the run directory mounted read-only."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from huygens._units import MS
from support.daemons import AGREE_NS, eventually, synced, wait_synced

# Shifting a time namespace takes CAP_SYS_TIME, which within a user namespace can set no real clock.
USER_NAMESPACE = "unshare", "--user", "sh", "-c", 'echo; read ids_are_mapped; exec "$@"', "sh"
READER = """
import ctypes, json, os, subprocess, sys, time, huygens
source, mounted = sys.argv[1:]
subprocess.run(["mount", "-o", "bind,ro", source, mounted], check=True)
assert os.statvfs(mounted).f_flag & os.ST_RDONLY
client = huygens.Client(mounted)
client.status()  # while the standard library's codecs can still be read
libc = ctypes.CDLL(None)
assert libc.unshare(0x80) == 0  # CLONE_NEWTIME, which only children enter
with open("/proc/self/timens_offsets", "w") as offsets:
    offsets.write("monotonic 777 123456789")
os.setgroups([]), os.setgid(65534), os.setuid(65534)

def report():
    tries = [(time.time_ns(), client.now(), time.time_ns()) for _ in range(50)]
    before, now, after = min(tries, key=lambda each: each[2] - each[0])
    middle = (before + after) // 2
    print(json.dumps([middle, now.ns, client.convert(middle).ns, now.state, time.monotonic()]), flush=True)

for line in sys.stdin:
    if line == "status\\n":
        print(json.dumps(client.status().name), flush=True)
    elif line != "child\\n":
        report()
    elif child := os.fork():
        os.waitpid(child, 0)
    else:
        report()
        os._exit(0)
"""


@pytest.mark.parametrize("shift_s", [100_000, -3])
def test_it_keeps_right_time_across_a_restart(fleet, shift_s):
    if os.geteuid() != 0 or not os.path.exists("/proc/self/ns/time"):
        pytest.skip("needs root, and a kernel with time namespaces")
    reference, host = fleet.on_loopback(2, coordinators=1)
    reference.drifting_kernel(-13, 700 * MS)
    # The daemon has one of its own too.
    host.prefix = [
        "unshare",
        "--map-root-user",
        "--time",
        "--monotonic=5000",
        "setpriv",
        "--bounding-set=-sys_time",
    ]
    synced([reference, host])
    (fleet.folder / "mounted").mkdir()
    container = [*USER_NAMESPACE, "unshare", "--time", f"--monotonic={shift_s}", "--mount"]
    command = [*container, sys.executable, "-c", READER, host.run_dir, fleet.folder / "mounted"]
    reader, seen = fleet.spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True), []
    reader.stdout.readline()
    for ids in ("uid_map", "gid_map"):
        Path(f"/proc/{reader.pid}", ids).write_text("0 0 65536")
    print(file=reader.stdin, flush=True)

    def ask(what):
        print(what, file=reader.stdin, flush=True)
        return json.loads(reader.stdout.readline())

    def state(who="self"):
        true_ns, now_ns, converted_ns, state, monotonic_s = ask(who)
        outside = host.client.convert(true_ns).ns
        assert (now_ns, converted_ns) == pytest.approx((outside, outside), abs=AGREE_NS, rel=0)
        assert now_ns - true_ns == pytest.approx(700 * MS, abs=MS)
        assert monotonic_s - time.monotonic() == pytest.approx(shift_s if who == "self" else 777, abs=1.5)
        seen.append(now_ns)
        return state

    assert state() == state("child") == "synced"
    host.stop()
    eventually(lambda: state() == "holdover")
    wait_synced([host.start()])
    assert (state(), ask("status")) == ("synced", "h2")
    assert seen == sorted(seen)
