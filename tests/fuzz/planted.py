"""Faults to plant in the compiler, to show that the tester notices them. Each undoes the last."""

from dataclasses import replace
from functools import cache
from unittest.mock import patch

from tensorexpr.bounds.inference import Bounds
from tensorexpr.ir.expr import Binary, Const, Read, index
from tensorexpr.ir.node import postorder
from tensorexpr.ir.polynomial import canonical
from tensorexpr.ir.stmt import For, transform
from tensorexpr.lowering import pipeline
from tensorexpr.lowering.storage import Storage
from tensorexpr.report import StageReport


def _plant(owner, name, replacement_of):
    patch.stopall()
    patch.object(owner, name, replacement_of(getattr(owner, name))).start()


def _misread(change):
    """Bound inference sees the last stage's reads as `change` leaves them."""

    def infer(original):
        def misled(bounds, plan, *options):
            step, body = plan.steps[-1], plan.steps[-1].body
            reads = [node for node in postorder(body) if isinstance(node, Read)]
            step.body = (change(reads),)
            original(bounds, plan, *options)
            step.body = body

        return misled

    _plant(Bounds, "__init__", infer)


def region_one_short():
    _misread(lambda reads: reads[0])


def region_one_long():
    def with_one_more(reads):
        *leading, last = reads[-1].indices
        return sum(reads, Read(reads[-1].producer, (*leading, canonical(last + 1))))

    _misread(with_one_more)


def dropped_tail_guard():
    def run_whole_tile(loop):
        match loop:
            case For(stop=Binary("min", Const() as width, _) | Binary("min", _, Const() as width)):
                return replace(loop, stop=width)
        return loop

    def drop(function, context):
        return replace(function, body=transform(function.body, run_whole_tile))

    _plant(pipeline, "PASSES", lambda passes: [("drop", drop), *passes])


def short_buffer():
    def shortened(original):
        @cache
        def buffer(storage, tensor):
            full = original(storage, tensor)
            if tensor.name != "T1":
                return full
            return replace(full, shape=(*full.shape[:-1], index(int(full.shape[-1]) - 1)))

        return buffer

    _plant(Storage, "buffer", shortened)


def miscount():
    _plant(StageReport, "evaluations", lambda count: property(lambda r: count.fget(r) + 1))
