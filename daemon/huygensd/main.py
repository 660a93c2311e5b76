"""The huygensd command."""

import argparse
import os
import signal
import sys
from pathlib import Path

from huygens._config import DEFAULT_PATH, load_config
from huygens._errors import ConfigError
from huygensd.host import log_setup

_EXAMPLES = """\
A configuration needs two lines, and the same file works on every host:

  coordinators = ["gpu-001", "gpu-002"]
  key_file = "/etc/huygens/key"

examples:
  huygens keygen /etc/huygens/key     once; then copy the file to every host
  huygensd                            runs in the foreground until SIGTERM
  huygens status                      in another terminal
"""


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print(f"huygensd {version('huygens-sync')}")
        parser.exit()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="huygensd",
        description="Keeps this host on the mesh's timescale and measures one-way delays.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--config", type=Path, default=DEFAULT_PATH, metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument("--name", help="this host's name, if the file gives none; default: the host name")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.add_argument("--simulated-clock", type=Path, help=argparse.SUPPRESS)
    log_setup.set_up()
    options = parser.parse_args()
    # Until the event loop takes these over, a reload has nothing to do and a stop has nothing to save.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        config = load_config(options.config, options.name)
        keys = config.read_keys()
        # The arrays are tiny: a BLAS thread for every core would only cost memory.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        from huygensd.service import run

        if options.simulated_clock:
            from huygensd.simulated_clock import SimulatedPlatform

            run(config, keys, SimulatedPlatform(options.simulated_clock))
        else:
            run(config, keys)
    except ConfigError as error:
        parser.exit(2, f"huygensd: {error}\n")
