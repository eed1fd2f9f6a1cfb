"""torch's tensors as arguments: which may go straight to C, and what autograd must be told."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from .mapped import is_anonymous

PLAIN_TYPES: set[type] = set()
"""Tensor and Parameter, once a call has been given one. A subclass may do anything."""
_unmapped: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""Storages that were found to lie in no map of a file, each with where it began then."""


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return False
    PLAIN_TYPES.update((torch.Tensor, torch.nn.Parameter))
    return True


def described(args: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """For each tensor, all that the checks of a call depend on, and its address.

    The first is a tuple only if its values lie densely in its memory. Each step here counts.
    """
    layouts: list[Any] = [*args]
    passed = [*args]
    for at, each in enumerate(args):
        layouts[at] = kind = type(each)
        if kind in PLAIN_TYPES:
            try:
                start, storage = each.data_ptr(), each.untyped_storage()
                room = storage.nbytes() - (start - storage.data_ptr())
            except RuntimeError:
                continue
            if start and each.nbytes <= room and each.is_contiguous() and not each.is_neg():
                is_recorded = each.requires_grad and sys.modules["torch"].is_grad_enabled()
                layouts[at] = each.shape, each.dtype, each.is_cpu, start & 7, is_recorded
                passed[at] = start
    return layouts, passed


def may_be_mapped(tensor: Any) -> bool:
    """Whether other addresses may hold the memory of a tensor that `described` finds dense."""
    storage = tensor.untyped_storage()
    if storage.resizable() and not storage.is_shared():  # then it is from torch's own allocator
        return False
    if _unmapped.get(storage) != (start := storage.data_ptr()):
        if not (tensor.nbytes and is_anonymous(tensor.data_ptr())):
            return True
        _unmapped[storage] = start
    return False


def mark_changed(tensor: Any) -> None:
    """So that autograd refuses to go back through an operation that has saved it."""
    sys.modules["torch"]._C._increment_version((tensor,))  # its public wrapper triples the cost
