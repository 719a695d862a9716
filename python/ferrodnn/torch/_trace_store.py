"""Traced graphs on disk.

PyTorch reads and writes them: a directory for each key, and in it a file for each set of guards, which is named after
its hash and appears by an atomic rename. It neither checks that hash nor bounds their number.
"""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path

from torch._inductor.codecache import sha256_hash

MOST_KEYS = 1024
MOST_BYTES = 256 << 20


def store_directory() -> Path | None:
    """`None` if the user has no home."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("FERRODNN_CACHE_DIR") or os.path.join(user_cache, "ferrodnn")
    return None if root.startswith("~") else Path(root, "traces")


def entries_of(store: Path, key: str) -> str:
    """The directory of a key, without damaged entries. If that cannot be had, the error makes PyTorch trace."""
    directory = store / key
    if not directory.is_dir():
        _evict(store)
        return str(directory)
    for file in directory.iterdir():
        is_being_written = file.name.startswith(".")
        if not is_being_written and sha256_hash(file.read_bytes()) != file.name:
            file.unlink(missing_ok=True)
    with suppress(OSError):  # the time orders eviction; a read-only store works without it
        os.utime(directory)
    return str(directory)


def _evict(store: Path) -> None:
    """Removes the keys used longest ago until the rest fit the limits."""
    keys = []
    for directory in store.glob("*"):
        with suppress(OSError):  # another process may have got there first
            keys.append((directory.stat().st_mtime, sum(it.stat().st_size for it in directory.iterdir()), directory))
    kept_bytes = 0
    for count, (_, size, directory) in enumerate(sorted(keys, reverse=True), 1):
        kept_bytes += size
        if count >= MOST_KEYS or kept_bytes > MOST_BYTES:
            shutil.rmtree(directory, ignore_errors=True)
