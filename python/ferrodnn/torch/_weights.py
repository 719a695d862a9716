"""Weights that are packed once, and noticing when they change.

A tensor's version counter misses writes through `.data`, and those of collectives. So a weight's storage is marked as
copy-on-write, with no copy left to share it. PyTorch removes that mark before it lets anyone write.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from .._cache import Recent
from .._native import digest
from ._quantized_weights import is_parameter

T = TypeVar("T")

# Asking a tensor for its address in the usual way would remove the mark.
_is_marked, _storage_address = torch._C._is_cow_tensor, torch._C._data_address  # type: ignore[attr-defined]


class _Marks:
    """The storages that were marked, with what has been derived from each weight in them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._derived: weakref.WeakKeyDictionary[torch.UntypedStorage, dict[Any, Any]] = weakref.WeakKeyDictionary()
        self.epoch = object()
        """As long as it stays the same, a marked storage at a known address has not changed."""

    def digest_of(self, weight: torch.Tensor) -> tuple[int, bool] | None:
        start, length = weight.storage_offset() * weight.itemsize, span_of(weight) * weight.itemsize
        return self.derived(weight, (start, length), lambda: digest(_address(weight), length))

    def derived(self, weight: torch.Tensor, key: Hashable, make: Callable[[], T]) -> tuple[T, bool] | None:
        """What `make` gives for the weight's present contents, with whether those were touched since it was last asked.
        `None` if the memory can be written behind PyTorch's back, as a mapped file's or a NumPy array's can."""
        storage = weight.untyped_storage()
        with self._lock:
            was_touched = storage in self._derived and not _is_marked(weight)
            if was_touched or storage not in self._derived:
                # Lending memory to NumPy, as an export does, leaves it unresizable even after the arrays are gone.
                is_private = storage.resizable() or (was_touched and _has_one_tensor(storage))
                if not is_private or (weight.is_cpu and storage.is_shared()):
                    return None
                if not was_touched:
                    weakref.finalize(storage, self._advance)
                storage.data_ptr()  # takes it away from any lazy clone of the user's, so that it will not move
                torch._lazy_clone(weight.detach())
                self._derived[storage] = {}
                self._advance()
            known = self._derived[storage]
            if key not in known:
                known[key] = make()
            return known[key], was_touched

    def _advance(self) -> None:
        self.epoch = object()


marks = _Marks()


def _has_one_tensor(storage: torch.UntypedStorage) -> bool:
    """Its Python object counts as a use too, and so does each NumPy array, through a tensor of its own."""
    return bool(torch._C._storage_Use_Count(storage._cdata) == 2)


def span_of(tensor: torch.Tensor) -> int:
    """The elements from its first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def _address(weight: torch.Tensor) -> int:
    return int(_storage_address(weight) + weight.storage_offset() * weight.itemsize)


@dataclass(eq=False)
class Frozen:
    """The contents of a segment's weights. It is the same object for as long as they stay the same."""

    digests: dict[int, int] = field(default_factory=dict)
    """By position among the inputs."""
    unwatched: int = 0
    """How many weights were passed over because a change to them could go unnoticed."""
    replaces: Frozen | None = None
    """What the same weights held before, until its plans have been dropped."""
    addresses: list[int] = field(default_factory=list)
    """By position, those of the weights."""
    others: list[int] = field(default_factory=list)
    """The positions of the other inputs."""
    evidence: Any = None

    def addresses_of(self, inputs: Sequence[torch.Tensor]) -> list[int]:
        if not self.digests:
            return list(map(torch.Tensor.data_ptr, inputs))
        addresses = self.addresses.copy()
        for at in self.others:
            addresses[at] = inputs[at].data_ptr()
        return addresses

    def observe(self, inputs: Sequence[torch.Tensor]) -> Any:
        """What stays the same unless a weight may have changed."""
        weights = list(map(inputs.__getitem__, self.digests))
        places = list(map(_storage_address, weights)), list(map(torch.Tensor.storage_offset, weights))
        return marks.epoch, all(map(_is_marked, weights)), places


class Weights:
    """Which inputs of one segment are frozen. Those that are disturbed too often to pay for it are let go."""

    # In calls that it takes to win back packing again, and reading a weight to see whether it has changed.
    COST_OF_A_CHANGE, COST_OF_A_TOUCH, MOST_DEBT = 16, 1, 32
    MOST_INSTANCES = 4

    def __init__(self, candidates: Collection[int]) -> None:
        self._positions, self._debt = list(candidates), 0
        self._none, self._witness = Frozen(), -1
        self._instances = Recent[list[Frozen]](self.MOST_INSTANCES)

    def frozen(self, inputs: Sequence[torch.Tensor]) -> Frozen:
        if self._positions and self._witness < 0:
            self._positions = [at for at in self._positions if is_parameter(inputs[at])]
            self._witness = max(self._positions, default=0)
        if not self._positions:
            return self._none
        # Another instance of the model may come with other weights.
        slot = self._instances.get(id(inputs[self._witness]), lambda: [Frozen()])
        if slot[0].evidence == slot[0].observe(inputs):
            self._debt = max(self._debt - 1, 0)
        else:
            slot[0] = self._examine(inputs, slot[0])
        return slot[0]

    def _examine(self, inputs: Sequence[torch.Tensor], old: Frozen) -> Frozen:
        found = {at: marks.digest_of(inputs[at]) for at in self._positions}
        digests = {at: each[0] for at, each in found.items() if each}
        touched = [at for at, each in found.items() if each and each[1]]
        changed = [at for at in digests if old.digests.get(at, digests[at]) != digests[at]]
        self._debt += self.COST_OF_A_CHANGE if changed else self.COST_OF_A_TOUCH if touched else 0
        if self._debt > self.MOST_DEBT:
            self._positions, self._debt = [at for at in self._positions if at not in (changed or touched)], 0
            digests = {at: digests[at] for at in self._positions if at in digests}
        unwatched = list(found.values()).count(None)
        new = old if digests == old.digests else Frozen(digests, replaces=old)
        new.unwatched, new.others = unwatched, [at for at in range(len(inputs)) if at not in digests]
        new.addresses = [_address(tensor) if at in digests else 0 for at, tensor in enumerate(inputs)]
        new.evidence = new.observe(inputs)
        return new
