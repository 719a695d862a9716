"""A cache that forgets."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    """The values that were used last."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.RLock()
        self._entries: dict[Hashable, T] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            value = self._entries.pop(key) if key in self._entries else make()
            self._entries[key] = value
            if len(self._entries) > self._capacity:
                del self._entries[next(iter(self._entries))]
            return value

    def forget(self, is_stale: Callable[[T], bool]) -> None:
        with self._lock:
            self._entries = {key: value for key, value in self._entries.items() if not is_stale(value)}
