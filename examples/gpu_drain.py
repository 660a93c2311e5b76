"""Turns a GPU health check into a drain. Run it as root on each host, every minute or so.

    python examples/gpu_drain.py --gpus 8

It drains this host while nvidia-smi shows a fault, and undrains it once that is gone. A drain by any other
source stays. It has been run only against stand-ins for nvidia-smi's output, never on a GPU.
"""

import argparse
import csv
import subprocess
import sys

import huygens

SOURCE = "nvidia-smi"
# Each is a fault if it is above zero. A GPU that lacks the feature prints [N/A].
COUNTERS = {"ecc.errors.uncorrected.volatile.total": "uncorrected ECC errors"}
TIMEOUT_S = 30


def faults(expected_gpus: int | None) -> list[str]:
    command = ["nvidia-smi", f"--query-gpu=index,{','.join(COUNTERS)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        return [f"nvidia-smi hangs for {TIMEOUT_S} s"]
    if done.returncode:
        return [f"nvidia-smi fails: {done.stdout or done.stderr}"]
    rows = [row for row in csv.reader(done.stdout.splitlines(), skipinitialspace=True) if row]
    found = [
        f"GPU {index} has {value} {what}"
        for index, *values in rows
        for what, value in zip(COUNTERS.values(), values, strict=False)
        if value.isdecimal() and int(value)
    ]
    if expected_gpus and len(rows) < expected_gpus:
        found.append(f"only {len(rows)} of {expected_gpus} GPUs answer")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--gpus", type=int, help="how many this host should have")
    expected_gpus = parser.parse_args().gpus
    try:
        with huygens.Client() as client:
            name, reason = client.status().name, "; ".join(faults(expected_gpus))
            if reason:
                client.drain(name, reason=reason, source=SOURCE)
            else:
                client.undrain(name, source=SOURCE)
    except (huygens.HuygensError, OSError) as error:
        print(f"gpu_drain: {error}", file=sys.stderr)
        sys.exit(2)
    print(f"{name} is drained: {reason.strip()}" if reason else f"{name}: the GPUs are healthy")


if __name__ == "__main__":
    main()
