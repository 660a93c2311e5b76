"""Declares the C extension; everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

setup(
    ext_modules=[
        Extension(
            "huygens.linux._native",
            sources=sorted(glob("ext/*.c")),
            depends=sorted(glob("ext/*.h")),
            libraries=["m"],
            extra_compile_args=[
                "-std=c11",
                "-O2",
                "-Wall",
                "-Wextra",
                "-fwrapv",
                "-fvisibility=hidden",
                "-pthread",
            ],
            extra_link_args=["-pthread"],
        )
    ]
)
