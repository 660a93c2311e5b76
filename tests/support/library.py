"""Installs libhuygens in a folder, and builds a program against it as its users would."""

import os
import subprocess
from pathlib import Path

from support.daemons import program

ROOT = Path(__file__).parents[2]


def build(folder, source):
    places = f"PREFIX={folder}", f"BUILD={folder}/build"
    subprocess.run(
        ["make", "-s", "-C", ROOT / "ext/lib", "install", *places, "CFLAGS=-O2 -Werror"], check=True
    )
    query = program("pkg-config", "Debian: pkg-config"), "--cflags", "--libs", "huygens"
    flags = subprocess.check_output(
        query, env=os.environ | {"PKG_CONFIG_PATH": f"{folder}/lib/pkgconfig"}, text=True
    )
    options = "-O2", "-Wall", "-Wextra", "-Werror", f"-Wl,-rpath,{folder}/lib"
    subprocess.run(["cc", *options, "-o", folder / source.stem, source, *flags.split()], check=True)
    return folder / source.stem
