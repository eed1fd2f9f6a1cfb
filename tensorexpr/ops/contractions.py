"""Sums of products: matmul, dense and einsum."""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from ..ir.dtypes import working_type
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Expr, cast
from ..tensor import reduction
from ..tensor.axis import reduce_axis
from ..tensor.extents import Preconditions, known
from ..tensor.tensor import Tensor
from .operands import takes_arrays
from .precision import result_type, rounded
from .shapes import check_tensor, common_extent, describe, stage


class _Factor(NamedTuple):
    tensor: Tensor
    labels: Sequence[str]


def _contract(owner: str, factors: Sequence[_Factor], kept: Sequence[str], dtype: str) -> Tensor:
    """Sums the factors' product over the labels that are not kept. An extent of 1 broadcasts."""
    found: dict[str, list[Expr]] = {}
    for tensor, labels in factors:
        for label, extent in zip(labels, tensor.shape, strict=True):
            found.setdefault(label, []).append(extent)
    listed, needs = " and ".join(describe(factor.tensor) for factor in factors), Preconditions()
    extents = {
        label: common_extent(
            needs, owner, f"axis {label} of {listed}", [n for n in each if known(n) != 1] or each
        )
        for label, each in found.items()
    }
    over = {label: reduce_axis((0, n), label) for label, n in extents.items() if label not in kept}

    def body(*indices: Expr) -> Any:
        at = dict(zip(kept, indices, strict=True)) | over

        def read(tensor: Tensor, labels: Sequence[str]) -> Expr:
            pairs = zip(labels, tensor.shape, strict=True)
            return cast(tensor(*(0 if known(n) == 1 else at[label] for label, n in pairs)), dtype)

        term = reduce(operator.mul, (read(*factor) for factor in factors))
        return reduction.sum(term, list(over.values())) if over else term

    shape = [extents[label] for label in kept]
    return needs.attached_to(stage(shape, body, f"T_{owner}", owner, kept))


def _batch_labels(count: int, total: int) -> list[str]:
    """For the last `count` of `total` broadcast dimensions."""
    return [f"b{position}" for position in range(total - count, total)]


@takes_arrays
def matmul(
    a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False, out_dtype: Any = None
) -> Tensor:
    """NumPy's `a @ b`, after swapping the last two dimensions of either if asked."""
    dtype = result_type("matmul", out_dtype, a, b)
    return rounded(matmul_in(working_type(dtype), a, b, transp_a, transp_b), dtype)


@takes_arrays
def matmul_in(dtype: str, a: Tensor, b: Tensor, transp_a: bool, transp_b: bool) -> Tensor:
    """The stage that forms and sums the products, in `dtype`."""
    for tensor in (a, b):
        if not tensor.ndim:
            raise ArgumentError(f"matmul: {tensor.name} has no dimensions. Use multiply.")
    batch = max(a.ndim, b.ndim, 2) - 2

    def labelled(tensor: Tensor, matrix: str) -> _Factor:
        if tensor.ndim == 1:
            return _Factor(tensor, ["k"])
        return _Factor(tensor, [*_batch_labels(tensor.ndim - 2, batch), *matrix])

    factors = labelled(a, "ki" if transp_a else "ik"), labelled(b, "jk" if transp_b else "kj")
    inner = [tensor.shape[labels.index("k")] for tensor, labels in factors]
    needs = Preconditions()
    common_extent(needs, "matmul", f"the inner dimension of {describe(a)} and {describe(b)}", inner)
    kept = [*_batch_labels(batch, batch), *"i" * (a.ndim > 1), *"j" * (b.ndim > 1)]
    return needs.attached_to(_contract("matmul", factors, kept, dtype))


def reflected_matmul(b: Tensor, a: Any) -> Tensor:
    return matmul(a, b)


@takes_arrays
def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: Any = None
) -> Tensor:
    """`data @ weight.T + bias`, for a weight of shape (outputs, inputs)."""
    check_tensor("dense", weight, rank=2)
    summed = working_type(result_type("dense", out_dtype, data, weight))
    product = matmul_in(summed, data, weight, False, True)
    if bias is None:
        return rounded(product, result_type("dense", out_dtype, data, weight))
    return biased(product, bias, result_type("dense", out_dtype, data, weight, bias))


def biased(product: Tensor, bias: Tensor, dtype: str) -> Tensor:
    """`product + bias` along the last dimension, rounded once to `dtype`."""
    check_tensor("dense", bias, rank=1)
    *rows, columns = product.shape
    needs, working = Preconditions(), working_type(dtype)
    outputs = common_extent(needs, "dense", "the bias or the output", [columns, bias.shape[0]])

    def body(*at: Expr) -> Expr:
        return cast(cast(product(*at), working) + cast(bias(at[-1]), working), dtype)

    return needs.attached_to(stage([*rows, outputs], body, "T_dense", "broadcast"))


_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


@takes_arrays
def einsum(subscripts: str, *operand: Tensor, out_dtype: Any = None) -> Tensor:
    """NumPy's einsum. More than two operands are contracted in pairs, from the left."""
    dtype = result_type("einsum", out_dtype, *operand)
    return rounded(einsum_in(working_type(dtype), subscripts, operand), dtype)


@takes_arrays
def einsum_in(dtype: str, subscripts: str, tensors: Sequence[Tensor]) -> Tensor:
    """The stages that form and sum the products, in `dtype`."""
    factors, kept = _parse(subscripts, tensors)
    needs = Preconditions()
    for tensor, labels in factors:
        for label in labels:  # a diagonal does not broadcast
            extents = [n for x, n in zip(labels, tensor.shape, strict=True) if x == label]
            common_extent(needs, "einsum", f"axis {label} of {describe(tensor)}", extents)
    while len(factors) > 2:
        pair, rest = factors[:2], factors[2:]
        later = {*kept, *(label for factor in rest for label in factor.labels)}
        left = [x for x in dict.fromkeys([*pair[0].labels, *pair[1].labels]) if x in later]
        factors = [_Factor(_contract("einsum", pair, left, dtype), left), *rest]
    return needs.attached_to(_contract("einsum", factors, kept, dtype))


def _parse(subscripts: str, tensors: Sequence[Tensor]) -> tuple[list[_Factor], list[str]]:
    if not isinstance(subscripts, str):
        raise ArgumentTypeError("einsum needs its subscripts first, as in einsum('ij,j', A, x).")

    def refuse(cause: str) -> ArgumentError:
        return ArgumentError(f"einsum {subscripts!r}: {cause}.")

    left, arrow, right = "".join(subscripts.split()).partition("->")
    terms = left.split(",")
    if not all(re.fullmatch(_TERM, term) for term in (*terms, right)):
        raise refuse("it cannot be read. Use letters and '...', as in '...ik,kj->...ij'")
    if len(terms) != len(tensors):
        raise refuse(f"it has {len(terms)} terms for {len(tensors)} tensors. Give one for each")
    spare = [t.ndim - len(term.replace(".", "")) for term, t in zip(terms, tensors, strict=True)]
    batch = max(spare)

    def expand(term: str, count: int) -> list[str]:
        before, _, after = term.partition("...")
        return [*before, *_batch_labels(count, batch), *after]

    factors = []
    for term, tensor, count in zip(terms, tensors, spare, strict=True):
        if count < 0 or (count and "..." not in term):
            raise refuse(f"{term!r} does not fit {describe(tensor)}. Give each dimension a letter")
        factors.append(_Factor(tensor, expand(term, count)))
    uses = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in uses if uses[letter] == 1))
    if batch and "..." not in right:
        raise refuse("the output leaves out the dimensions under '...'. Add '...' to it")
    for letter in filter(str.isalpha, right):
        if letter not in uses or right.count(letter) > 1:
            raise refuse(f"the output's {letter} is repeated or in no input. Remove it")
    return factors, expand(right, batch)
