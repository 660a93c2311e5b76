"""Declares the C extensions; everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

FLAGS = ["-std=c11", "-O2", "-Wall", "-Wextra", "-fwrapv", "-fvisibility=hidden", "-pthread"]


def extension(name: str, *patterns: str) -> Extension:
    return Extension(
        name,
        sources=sorted(path for pattern in patterns for path in glob(f"ext/{pattern}.c")),
        depends=sorted(glob("ext/**/*.h", recursive=True)),
        include_dirs=["ext"],
        libraries=["m"],
        extra_compile_args=FLAGS,
        extra_link_args=["-pthread"],
    )


setup(
    ext_modules=[
        extension("huygens.linux._native", "python/linux/*", "host/*"),
        extension("huygens.core._native", "python/core/*", "probing/*", "estimator/*", "order"),
    ]
)
