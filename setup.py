"""Compiles the modules that import cython. TRACEMEND_CHECKED=1 adds bounds checks, for tests."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

COMPILED = [
    path for path in sorted(Path("src").rglob("*.py")) if b"\nimport cython\n" in path.read_bytes()
]
CHECKED = os.environ.get("TRACEMEND_CHECKED") == "1"
BUILD = "build/checked" if CHECKED else "build/fast"

setup(
    ext_modules=cythonize(
        [
            Extension(
                ".".join(path.with_suffix("").parts[1:]),
                [str(path)],
                extra_compile_args=["-O1" if CHECKED else "-O3", "-g0"],
            )
            for path in COMPILED
        ],
        build_dir=BUILD,
        compiler_directives={
            "language_level": 3,
            "boundscheck": CHECKED,
            "initializedcheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "legacy_implicit_noexcept": True,
            "auto_pickle": False,
        },
    ),
    options={"build": {"build_base": BUILD}, "build_ext": {"parallel": len(COMPILED)}},
)
