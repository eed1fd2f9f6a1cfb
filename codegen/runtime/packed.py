"""Arrays that remember the layout they were packed for, so that a kernel can refuse another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError
from ...ir.exact import evaluate
from ...ir.expr import Const, Var
from ...ir.memory import Buffer
from ..memory import Array
from ..signature import Param, Signature, format_shape


class PackedArray(np.ndarray):
    """Its views, copies and pickles keep the mark. `np.asarray` and `np.save` drop it."""

    form: str
    """As in `Packing`; empty if it is unknown."""
    extents: tuple[int, ...]

    @classmethod
    def of(cls, array: Array, form: str, extents: tuple[int, ...]) -> PackedArray:
        marked = array.view(cls)
        marked.form, marked.extents = form, extents
        return marked

    def __array_finalize__(self, source: Any) -> None:
        self.form, self.extents = getattr(source, "form", ""), getattr(source, "extents", ())

    def __array_wrap__(self, array: Any, *rest: Any) -> Any:
        """A sum of all the elements is a number, as it is for any other array."""
        return super().__array_wrap__(array, *rest) if array.ndim else np.asarray(array)[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return PackedArray.of, (np.asarray(self), self.form, self.extents)

    def check(self, subject: str, form: str, extents: Sequence[object]) -> None:
        """Refuses another layout. An extent that is no integer is unknown, and matches any."""
        pairs = zip(extents, self.extents, strict=False)
        if (
            self.form != form
            or len(extents) != len(self.extents)
            or any(isinstance(wanted, int) and wanted != found for wanted, found in pairs)
        ):
            raise ArgumentError(
                f"{subject} must be packed as {form}, from sizes {format_shape(extents)}, but the "
                f"array was packed for another layout: {self.form}, from sizes {self.extents}. "
                "Pack it with this plan's own layout, as in plan.layout.rhs.pack(b)."
            )


def marked_sizes(params: Sequence[Param], given: Sequence[Any]) -> dict[Var, int]:
    """The symbolic sizes that packed arrays remember, and that their padded shapes do not show."""
    return {
        extent: size
        for param, array in zip(params, given, strict=True)
        if isinstance(array, PackedArray) and isinstance(param, Buffer) and param.packing
        for extent, size in zip(param.packing.extents, array.extents, strict=False)
        if isinstance(extent, Var)
    }


def check_packings(
    signature: Signature, params: Sequence[Param], given: Sequence[Any], values: Sequence[Any]
) -> None:
    """`values` are the arguments as converted, which has taken the marks off those `given`."""
    for param, array in zip(params, given, strict=True):
        if isinstance(array, PackedArray) and isinstance(param, Buffer) and param.packing:
            if not array.form:
                continue
            form, extents = param.packing
            is_fixed = all(isinstance(extent, Const) for extent in extents)
            bindings = (
                {} if is_fixed else signature.bind(params, values, marked_sizes(params, given))
            )
            sizes = [evaluate(extent, bindings) for extent in extents]
            array.check(f"{signature.title}: {param.name}", form, sizes)
