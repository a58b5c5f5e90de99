"""Checksums of Tracemend's own code, so that results of different versions are never mixed."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

lazy from isal import isal_zlib

ENTRY_PACKAGES = ("model", "scan", "formats", "store")
"""The packages whose code decides what a cache entry holds: `store`, and all that it may import."""

_PACKAGE_DIRECTORY = Path(__file__).parent.parent


@cache
def compute_reader_checksum() -> str:
    directories = [_PACKAGE_DIRECTORY / name for name in ENTRY_PACKAGES]
    return hash_files(directories, lambda name: not name.endswith(".c"))


@cache
def compute_source_checksum() -> str:
    """Compiled modules are left out, since their bytes differ between builds of one source."""
    return hash_files([_PACKAGE_DIRECTORY], lambda name: name.endswith((".py", ".sql")))


def hash_files(directories: Iterable[Path], is_included: Callable[[str], bool]) -> str:
    """Hash the relative paths and the contents of the files below `directories`, at any depth.

    Sizes and mtimes would not do: reproducible builds give every file the same mtime.
    """
    checksums = []
    for directory in directories:
        for parent, subdirectories, names in directory.walk():
            subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
            prefix = parent.parts[len(directory.parts) :]
            checksums += [
                (prefix, name, isal_zlib.crc32((parent / name).read_bytes()))
                for name in names
                if is_included(name) and not name.startswith(".")
            ]
    return hashlib.sha256(ascii(sorted(checksums)).encode()).hexdigest()
