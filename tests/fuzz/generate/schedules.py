"""Random schedules, most of them legal: rewrites first, then each stage, consumers first."""

import math

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.expr import Const
from tensorexpr.schedule.inlining import inlined_stages
from tensorexpr.schedule.placement import Placement
from tensorexpr.schedule.stage import AttachType
from tensorexpr.tensor.reduction import Reduce

from .primitives import LOOPS, MARKS, REWRITES, split

_FACTORS = {2: 5, 3: 4, 4: 6, 1: 1, 5: 2, 7: 1, 8: 4, 10: 1, 16: 2, 32: 1}
_MAX_COPIES = 12
"""Of one statement, by unrolling: more would only keep the C compiler busy."""


class Scheduler:
    def __init__(self, script):
        self.script, self.s = script, script.names["s"]
        self.variables = [
            arg.name for arg in script.names["args"] if not isinstance(arg, te.Tensor)
        ]
        self._axis_names, self._extents, self._copies = {}, {}, 1
        self.finished = set()
        """Stages whose loops are to stay as they are."""
        # Lowering takes long in a deep nest, and most faults show in a shallow one.
        self._most_relations = script.weighted({2: 5, 3: 7, 4: 5, 6: 2, 10: 1})
        self._name_tensors()

    def _name_tensors(self):
        script = self.script
        named = {value for value in script.names.values() if isinstance(value, te.Tensor)}
        for position, stage in enumerate(self.s.stages):
            for at, tensor in enumerate(stage.op.outputs):
                if tensor not in named:  # made inside one of tx.ops
                    script.run(f"{script.fresh('C')} = s.stages[{position}].op.output({at})")

    def write(self, inlining=0.15):
        script = self.script
        self._name_tensors()
        for _ in range(script.weighted({0: 5, 1: 4, 2: 1})):
            if (stage := script.pick(self.computed())) not in self.finished:
                script.weighted(REWRITES)(self, stage)
        for stage in self.computed():
            if self._may_inline(stage) and stage not in self.finished and script.chance(inlining):
                self.call(stage, "compute_inline")
        for stage in reversed(self.computed()):
            if stage.attach_type != AttachType.INLINE and stage not in self.finished:
                self._schedule(stage)
        if script.chance(0.05):  # attachments must follow a loop that is split afterwards
            if (stage := script.pick(self.computed())) not in self.finished:
                split(self, stage)

    def _schedule(self, stage):
        script = self.script
        if not self.is_argument(stage) or script.chance(0.3):
            self._place(stage)
        for _ in range(script.weighted({0: 3, 1: 5, 2: 3, 3: 1})):
            if stage.leaf_iter_vars and self._has_room():
                script.weighted(LOOPS)(self, stage)
        self.mark(stage)

    def mark(self, stage):
        for _ in range(self.script.weighted({0: 4, 1: 4, 2: 2, 3: 1})):
            if stage.leaf_iter_vars and isinstance(stage.op, te.ComputeOp):
                self.script.weighted(MARKS)(self, stage)

    def _has_room(self):
        return sum(len(stage.relations) for stage in self.s.stages) < self._most_relations

    def _place(self, stage):
        script = self.script
        if stage.is_output or stage.attach_type == AttachType.SCAN_UPDATE or script.chance(0.2):
            return
        try:
            placement = Placement(self.s, inlined_stages(self.s))
            places = placement.legal_places(stage)
        except tx.Error:
            return
        if stage.group is not None and stage.group is script.names.get("group"):
            places = [(host, at) for host, at in places if host.group is stage.group]
        if script.chance(0.02):  # anywhere at all: it must be refused, or be right
            host = script.pick(self.computed())
            places = [(host, at) for at in range(len(host.leaf_iter_vars))]
        if not places:
            return
        depth = script.between(0, len(places) - 1)
        in_scan = stage.group is not None
        producers = [e for e in self.s.producers(stage) if in_scan or e in self.computed()]
        if producers and "group" not in script.names and script.chance(0.5 if in_scan else 0.08):
            first = script.pick(producers)
            ends = f"{self.tensor(stage)}, {self.tensor(first)}"
            script.run(f"group = s.create_group({ends}, include_inputs={first in self.computed()})")
            return script.run(f"group.compute_at({', '.join(self._loop(*places[depth]))})")
        self.call(stage, "compute_at", *self._loop(*places[depth]))
        if script.chance(0.02):
            self.call(stage, "compute_root")
        elif script.chance(0.1):
            self.call(stage, "rolling_buffer")
        elif script.chance(0.12):
            shared = [at for at in range(depth + 1) if self._is_shared(*places[at])]
            outer = places[script.between(max(shared, default=0), depth)]
            self.call(stage, "store_at", *self._loop(*outer))
        if script.chance(0.1):
            self.call(stage, "compute_box")

    def _loop(self, stage, position):
        return f"s[{self.tensor(stage)}]", self.axis(stage, stage.leaf_iter_vars[position])

    def _is_shared(self, stage, position):
        axis = stage.leaf_iter_vars[position]
        marked = stage.iter_var_attrs.get(axis)
        return marked is not None and marked.iter_type in (axis.Parallelized, axis.Vectorized)

    def is_argument(self, stage):
        args = self.script.names["args"]
        return any(arg in self.s and self.s[arg] is stage for arg in args)

    def _may_inline(self, stage):
        op = stage.op
        is_plain = isinstance(op, te.ComputeOp) and op.num_outputs == 1
        is_plain = is_plain and not isinstance(op.body[0], Reduce)
        return is_plain and stage.attach_type == AttachType.ROOT and not self.is_argument(stage)

    def computed(self):
        return [stage for stage in self.s.stages if not isinstance(stage.op, te.PlaceholderOp)]

    def name_of(self, tensor):
        names = (name for name, value in self.script.names.items() if value is tensor)
        if name := next(names, None):
            return name
        return f"s[{self.tensor(self.s[tensor])}].origin_op.output({tensor.value_index})"

    def tensor(self, stage):
        """The script's name for a stage's first tensor."""
        return self.tensors(stage)[0]

    def tensors(self, stage):
        declared = stage.earlier_layouts[0][0] if stage.earlier_layouts else stage.origin_op
        return [self.name_of(tensor) for tensor in declared.outputs]

    def axis(self, stage, axis):
        if axis in self._axis_names:
            return self._axis_names[axis]
        op = f"s[{self.tensor(stage)}].op"
        for field in ("axis", "reduce_axis"):
            for at, each in enumerate(getattr(stage.op, field, ())):
                if each is axis:
                    return f"{op}.{field}[{at}]"
        position = stage.position(axis, "name")  # as a scan's axis, or one of a tile stack
        return f"s[{self.tensor(stage)}].leaf_iter_vars[{position}]"

    def extent(self, axis):
        """A bound on the axis's extent, or infinity if it has no constant one."""
        if axis.bounds and all(isinstance(end, Const) for end in axis.bounds):
            return max(int(axis.bounds[1]) - int(axis.bounds[0]), 1)
        return self._extents.get(axis, math.inf)

    def call(self, stage, method, *arguments, extents=()):
        """Calls a stage's method. It returns an axis for each of `extents`."""
        words = [self.axis(stage, a) if hasattr(a, "iter_type") else str(a) for a in arguments]
        names = [self.script.fresh("a") for _ in extents]
        targets = f"{', '.join(names)} = " if names else ""
        self.script.run(f"{targets}s[{self.tensor(stage)}].{method}({', '.join(words)})")
        axes = [self.script.names[name] for name in names]
        self._axis_names.update(zip(axes, names, strict=True))
        self._extents.update(zip(axes, extents, strict=True))
        return axes

    def new_tensors(self, count, call):
        self.script.run(f"{', '.join(self.script.fresh('C') for _ in range(count))} = {call}")

    def factor(self):
        return self.script.weighted(_FACTORS)

    def may_copy(self, count):
        if fits := self._copies * count <= _MAX_COPIES:
            self._copies *= count
        return fits
