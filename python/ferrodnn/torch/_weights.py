"""Weights that are packed once, and noticing when they change.

A tensor's version counter misses writes through `.data`, and those of collectives. So a weight's storage is marked as
copy-on-write, with no copy left to share it. PyTorch removes that mark before it lets anyone write.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
import weakref
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch


class Stamp(NamedTuple):
    """As long as a weight's stamp stays the same, so do its elements."""

    number: int
    storage_address: int
    offset: int

    def elements(self, weight: torch.Tensor) -> torch.Tensor:
        """The weight's memory under another storage, since asking for its address would remove the mark."""
        memory = (ctypes.c_char * weight.untyped_storage().nbytes()).from_address(self.storage_address)
        flat = torch.frombuffer(memory, dtype=weight.dtype, count=len(memory) // weight.itemsize)
        return flat.as_strided(weight.shape, weight.stride(), self.offset)


_lock, _numbers = threading.Lock(), itertools.count()
_marked: weakref.WeakKeyDictionary[torch.UntypedStorage, tuple[int, int]] = weakref.WeakKeyDictionary()


def _stamp(weight: torch.Tensor) -> Stamp | None:
    """`None` if the memory can be written behind PyTorch's back, as a mapped file's or a NumPy array's can."""
    storage = weight.untyped_storage()
    with _lock:
        if not (torch._C._is_cow_tensor(weight) and storage in _marked):  # type: ignore[attr-defined]
            if not storage.resizable() or storage.is_shared():
                return None
            _marked[storage] = next(_numbers), storage.data_ptr()
            torch._lazy_clone(weight.detach())
        return Stamp(*_marked[storage], int(weight.storage_offset()))


class Weights:
    """Which inputs of one segment are frozen. Those that are disturbed too often to pay for it are let go."""

    # In calls that it takes to win back packing again, and comparing with what was packed.
    COST_OF_A_CHANGE, COST_OF_A_TOUCH, MOST_DEBT = 16, 1, 32

    def __init__(self, candidates: Collection[int] = ()) -> None:
        self._positions, self._debt = list(candidates), 0
        self.unwatched = 0
        """How many weights were last passed over because a change to them could go unnoticed."""

    def stamps(self, inputs: Sequence[torch.Tensor]) -> dict[int, Stamp]:
        """The stamp of each frozen input, by position."""
        stamps = {at: _stamp(inputs[at]) for at in self._positions if isinstance(inputs[at], torch.nn.Parameter)}
        frozen = {at: stamp for at, stamp in stamps.items() if stamp}
        self.unwatched = len(stamps) - len(frozen)
        return frozen

    def record(self, touched: Collection[int], changed: Collection[int]) -> None:
        """Takes note of one call, before which these weights had lost their marks, and those of them had changed."""
        cost = self.COST_OF_A_CHANGE if changed else self.COST_OF_A_TOUCH if touched else -1
        self._debt = max(self._debt + cost, 0)
        if self._debt > self.MOST_DEBT:
            self._positions, self._debt = [at for at in self._positions if at not in (changed or touched)], 0
