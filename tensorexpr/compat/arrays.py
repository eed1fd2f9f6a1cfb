"""TVM's NDArray, over a NumPy array."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..codegen.memory import Array, aligned_empty
from ..ir import dtypes
from ..ir.errors import ArgumentError
from .devices import Device, cpu


class NDArray:
    """`numpy()` copies. Kernels, DLPack and `np.asarray` see the memory itself."""

    def __init__(self, memory: Array, device: Device | None = None) -> None:
        self.memory = memory
        self.device = self.ctx = self.context = device or cpu()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.memory.shape)

    @property
    def dtype(self) -> str:
        return str(self.memory.dtype.name)

    def numpy(self) -> Array:
        return self.memory.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        source = np.asarray(source_array)
        if source.shape != self.shape:
            raise ArgumentError(
                f"an array of shape {source.shape} cannot be copied into one of shape "
                f"{self.shape}. Reshape it first."
            )
        self.memory[...] = source
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        return array(self, target) if isinstance(target, Device) else target.copyfrom(self)

    def __setitem__(self, where: Any, value: Any) -> None:
        if where != slice(None):
            raise ArgumentError("an NDArray is assigned to only as a whole. Write a[:] = value.")
        self.copyfrom(value)

    def same_as(self, other: object) -> bool:
        return self is other

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.memory, dtype) if copy else np.asarray(self.memory, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.memory.__dlpack__(**options)

    to_dlpack = __dlpack__

    def __dlpack_device__(self) -> Any:
        return self.memory.__dlpack_device__()

    def __str__(self) -> str:
        return str(self.memory)

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self.memory!r}"


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: Device | None = None,
    mem_scope: Any = None,
    ctx: Device | None = None,
) -> NDArray:
    place = device or ctx or cpu()
    place.require()
    extents = tuple(map(int, shape if np.iterable(shape) else [shape]))
    if min(extents, default=0) < 0:
        raise ArgumentError(f"the shape {extents} has a negative extent. Use zero or more.")
    return NDArray(aligned_empty(extents, dtypes.canonical(dtype), "an NDArray"), place)


def array(
    arr: Any, device: Device | None = None, mem_scope: Any = None, ctx: Device | None = None
) -> NDArray:
    source = np.asarray(arr)
    return empty(source.shape, source.dtype, device or ctx).copyfrom(source)


def from_dlpack(dltensor: Any) -> NDArray:
    return NDArray(np.from_dlpack(dltensor))


def unwrapped(args: tuple[Any, ...]) -> list[Any]:
    """Arguments as a kernel takes them fastest. A constant expression stands for its number."""
    return [arg.memory if type(arg) is NDArray else getattr(arg, "value", arg) for arg in args]
