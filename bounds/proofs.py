"""Proves every read in range, whatever the schedule.

A read that is affine is settled here, or by a test of the sizes on entry. Any other gets a check
where it happens.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..ir.errors import Error, OutOfRangeError
from ..ir.expr import Expr, Read, Select, logical_not, variables
from ..ir.inequalities import in_shape
from ..ir.memory import Fail, Failure
from ..ir.node import postorder, substitute
from ..ir.polynomial import canonical
from ..schedule.plan import Step
from ..tensor.tensor import Tensor
from .accesses import Access, accesses, merged
from .axioms import with_axioms
from .domains import Domains
from .expressions import condition_expr
from .space import PARAM, Set, TooHard, gist, simplified


@dataclass
class Findings:
    refusals: list[Error] = field(default_factory=list)
    """Why the schedule can be printed but not built."""
    requirements: list[tuple[Expr, Failure]] = field(default_factory=list)


def size_failure(kind: str, text: str, condition: Expr) -> Failure:
    """A failure that shows the sizes on which `condition` depends."""
    sizes = tuple(variables(condition))
    values = ", ".join(f"{_literal(var.name)} = {{{at}}}" for at, var in enumerate(sizes))
    message = f"with {values}, {_literal(text)}"
    return Failure("index" if kind == "index" else "value", message, sizes)


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


class ReadProofs:
    def __init__(self, domains: Domains, findings: Findings, checked: bool) -> None:
        self._domains, self._space, self._plan = domains, domains.space, domains.plan
        self._findings, self._checked = findings, checked
        self._culprits: dict[Tensor, str] = {}

    def prove(self, step: Step) -> None:
        """Call it on producers first. It adds the checks to the step's body."""
        reads = accesses(self._plan, step)
        doubtful = {each.tensor for each in merged(reads) if not self._is_in_range(step, each)}
        unsettled: set[Expr] = set()
        stray = self._space.nothing
        for access in reads:
            if access.tensor not in doubtful or self._is_in_range(step, access):
                continue
            if (points := self._exact_strays(step, access)) is None:
                if access.read is not None:
                    unsettled.add(access.read)
                    continue
                points = self._stray_points(step, access)  # a whole tensor has no place for a check
            if stray.is_empty() and not points.is_empty():  # empty, if only a proof was too hard
                self._blame(step, access, points)
            stray = stray.union(points)
        if unsettled and self._checked:
            self._add_checks(step, unsettled)
        if not stray.is_empty():
            self._restrict(step, stray)

    def _stray_points(self, step: Step, access: Access) -> Set:
        """Where the read may be out of range."""
        domains = self._domains
        touched = self._space.all(access.touches(domains.element(access.tensor)))
        stray = domains.declared(step).intersect(touched).subtract(domains.valid(access.tensor))
        return stray.drop_unused_params()

    def _is_in_range(self, step: Step, access: Access) -> bool:
        """Whether that can be proven."""
        try:
            with self._space.budget():
                points = self._stray_points(step, access)
                hull = self._domains.hull(step)
                return points.is_empty() or with_axioms(self._space, points, hull).is_empty()
        except TooHard:
            return False

    def _exact_strays(self, step: Step, access: Access) -> Set | None:
        """Just where the read is out of range. None if only the running kernel can tell."""
        space = self._space
        try:
            with space.budget():
                points = self._stray_points(step, access)
                opaque = filter(space.is_opaque, space.terms_of(points))
                return simplified(points) if all(map(space.is_invariant, opaque)) else None
        except TooHard:
            return None

    def _add_checks(self, step: Step, reads: set[Expr]) -> None:
        done: dict[Expr, Expr] = {}
        for node in postorder(step.body):
            done[node] = new = node.with_operands([done[operand] for operand in node.operands])
            if node in reads and isinstance(new, Read) and isinstance(new.producer, Tensor):
                text = (
                    f"stage {step.name} read {node} outside the shape "
                    f"{_shape_text(new.producer)} of {new.producer.name}. Check the values that "
                    "give the index, or clamp it with te.min and te.max."
                )
                failure = Fail(new.dtype, Failure("index", _literal(text)))
                done[node] = Select(self._is_valid(new.producer, new.indices), new, failure)
        step.body = tuple(done[value] for value in step.body)

    def _is_valid(self, tensor: Tensor, indices: tuple[Expr, ...]) -> Expr:
        if tensor not in self._domains.restricted:
            return in_shape(indices, self._plan.shape(tensor))
        test = condition_expr(self._space, self._domains.valid(tensor))
        element = self._domains.element(tensor)
        return canonical(substitute(test, dict(zip(element, indices, strict=True))))

    def _blame(self, step: Step, access: Access, points: Set) -> None:
        tensor = access.tensor
        outside = points.subtract(self._domains.shape(tensor))
        if outside.is_empty():
            culprit = self._culprits[tensor]
        else:
            read = f"{tensor.name} whole" if access.read is None else access.read
            culprit = (
                f"stage {step.name} reads {read} outside the shape {_shape_text(tensor)} of "
                f"{tensor.name}{self._example(step, tensor, outside)}"
            )
        self._culprits |= dict.fromkeys(step.tensors, culprit)

    def _example(self, step: Step, tensor: Tensor, points: Set) -> str:
        terms = self._space.terms_of(points)
        if any(map(self._space.is_invariant, terms)):
            return ""
        sample = points.sample_point()
        values = {term: sample.get_coordinate_val(PARAM, at) for at, term in enumerate(terms)}
        axes = ", ".join(
            f"{v.name} = {values[v]}" for v in step.coordinates.values() if v in values
        )
        element = ", ".join(str(values.get(var, 0)) for var in self._domains.element(tensor))
        return f": {f'at {axes} ' if axes else ''}it reads {tensor.name}[{element}]"

    def _restrict(self, step: Step, stray: Set) -> None:
        space, domains = self._space, self._domains
        own = set(step.point)
        invalid = space.eliminate(stray, lambda t: t not in own and not space.is_invariant(t))
        for tensor in step.tensors:
            domains.restricted[tensor] = domains.shape(tensor).subtract(invalid).coalesce()
        if not step.is_whole:
            return
        remedy = "Guard the read with te.if_then_else, clamp its index, or change the shapes."
        text = f"{self._culprits[step.tensors[0]]}. {remedy}"
        bad_sizes = space.without(invalid, own).coalesce()
        if domains.ordinary_sizes(*step.tensors).is_subset(bad_sizes):
            self._findings.refusals.append(OutOfRangeError(text))
        else:
            require(domains, self._findings, bad_sizes, "index", text)


def require(domains: Domains, findings: Findings, bad_sizes: Set, kind: str, text: str) -> None:
    """Has the kernel refuse `bad_sizes` on entry."""
    is_bad = condition_expr(domains.space, gist(bad_sizes, domains.assumed).coalesce())
    findings.requirements.append((canonical(logical_not(is_bad)), size_failure(kind, text, is_bad)))


def _shape_text(tensor: Tensor) -> str:
    return f"({', '.join(map(str, tensor.shape))}{',' * (tensor.ndim == 1)})"
