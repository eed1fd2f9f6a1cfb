"""The types and helper functions that precede a kernel, each defined when it is first named."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ....ir import dtypes
from ...target import AARCH64, Target
from .syntax import Lines, c_cast, call, declare, define, guarded

_OUR_NAMES = re.compile(r"\b(?:tx|TX)_\w+")

_WITHOUT_MMX = """\
#if defined(__MMX__) && __GNUC__ < 10 && !defined(__clang__)
#pragma GCC target("no-mmx")
#endif"""
"""gcc 9 moves lanes through MMX registers and leaves them in use: the next long double is NaN."""


class Type(NamedTuple):
    """The C type of a value. A vector of bools is a mask: signed integers that are 0 or -1."""

    dtype: str
    lanes: int = 1

    @staticmethod
    def held(dtype: str, lanes: int = 1) -> Type:
        """In a variable, where a float16 is a float that has been rounded."""
        if dtype == dtypes.BOOL and lanes > 1:
            return Type("int8", lanes)
        if dtypes.is_stored_as_bits(dtype):
            return Type(dtypes.working_type(dtype), lanes)
        return Type("int64" if dtype == dtypes.INDEX else dtype, lanes)

    @staticmethod
    def stored(dtype: str, lanes: int = 1) -> Type:
        """In memory, where a float16 is its bits, and a bool is any byte."""
        if dtype == dtypes.BOOL or dtypes.is_stored_as_bits(dtype):
            return Type(f"uint{dtypes.bits(dtype)}", lanes)
        return Type.held(dtype, lanes)

    @property
    def bits(self) -> int:
        return dtypes.bits(self.dtype)

    @property
    def size(self) -> int:
        return self.bits // 8 * self.lanes

    @property
    def tag(self) -> str:
        return f"{self.dtype[0]}{self.bits}" + (f"x{self.lanes}" if self.lanes > 1 else "")

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    @property
    def is_signed(self) -> bool:
        return dtypes.is_signed(self.dtype)

    @property
    def element(self) -> Type:
        return Type(self.dtype)

    @property
    def half(self) -> Type:
        return Type(self.dtype, self.lanes // 2)

    @property
    def signed(self) -> Type:
        return self.of(f"int{self.bits}")

    @property
    def unsigned(self) -> Type:
        return self.of(f"uint{self.bits}")

    def of(self, dtype: str) -> Type:
        return Type(dtype, self.lanes)


Body: TypeAlias = "Callable[[Prelude, Type], Lines]"
Arguments: TypeAlias = Sequence[tuple[Type, str]]


class Prelude:
    """A vector wider than the machine's is a struct of two halves, `low` and `high`.

    gcc would keep a wide vector of its own in memory, and compare it one lane at a time.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._definitions = {
            "TX_INLINE": "#define TX_INLINE static inline __attribute__((always_inline, unused))"
        }
        self._numbered: dict[str, dict[object, int]] = {}
        self._pragmas: set[str] = set()
        self.narrows_doubles = False
        """Whether the kernel rounds any float64 to float32."""
        self.lane_branches = 0
        """How many lanes of loads and stores have been masked by a branch so far."""

    def is_wide(self, t: Type) -> bool:
        return t.size > self.target.vector_bytes

    def define(self, name: str, text: str) -> str:
        self._definitions.setdefault(name, text)
        return name

    def numbered(self, stem: str, variant: object) -> str:
        """A name for each variant of one thing."""
        variants = self._numbered.setdefault(stem, {})
        number = variants.setdefault(variant, len(variants) + 1)
        return stem if number == 1 else f"{stem}_{number}"

    def silence(self, *warnings: str) -> None:
        self._pragmas.update(f'#pragma GCC diagnostic ignored "-W{name}"' for name in warnings)

    def type(self, t: Type) -> str:
        if t.lanes == 1:
            return dtypes.TYPES[t.dtype].c_type
        name = f"tx_{t.tag}"
        if name in self._definitions:
            return name
        if self.is_wide(t):
            return self.define(name, f"typedef struct {{ {self.type(t.half)} low, high; }} {name};")
        if t.size > 16:
            self.silence("psabi")  # without the target's flags; but no vector leaves this file
        if self.target.arch != AARCH64:
            self._pragmas.add(_WITHOUT_MMX)
        return self.vector_typedef(name, self.type(t.element), t.size)

    def vector_typedef(self, name: str, element: str, size: int, *attributes: str) -> str:
        listed = ", ".join([f"vector_size({size})", *attributes])
        return self.define(name, f"typedef {element} {name} __attribute__(({listed}));")

    def function(
        self,
        name: str,
        result: str,
        parameters: Mapping[str, str],
        body: Callable[[], Lines],
        inline: bool = True,
    ) -> str:
        """The name of a helper. `parameters` gives the C type of each."""
        if name not in self._definitions:
            declared = (declare(type_name, each) for each, type_name in parameters.items())
            kind = "TX_INLINE" if inline else "__attribute__((noinline, unused)) static"
            self._definitions[name] = define(f"{kind} {declare(result, name)}", declared, body())
        return name

    def lanewise(
        self, op: str, t: Type, body: Body, arguments: Arguments, result: Type | None = None
    ) -> str:
        """A call of the helper `op` for `t`, whose parameters are named a, b and c.

        `body` is asked only for types that fit the machine. Wider ones are done by halves.
        """
        returned, types = result or t, [each for each, _ in arguments]
        parameters = dict(zip("abc", types, strict=False))

        def lines() -> Lines:
            if not any(map(self.is_wide, [returned, *types])):
                return body(self, t)
            halves = []
            for side in ("low", "high"):
                parts = [(p.half, self.part(side, p, name)) for name, p in parameters.items()]
                halves.append(self.lanewise(op, t.half, body, parts, returned.half))
            return [f"return {self.join(returned, *halves)};"]

        spelled = {name: self.type(each) for name, each in parameters.items()}
        helper = self.function(f"tx_{op}_{t.tag}", self.type(returned), spelled, lines)
        return call(helper, *(code for _, code in arguments))

    def apply(self, op: str, t: Type, body: Body, *operands: str) -> str:
        """As `lanewise`, where the operands and the result all have type `t`."""
        return self.lanewise(op, t, body, [(t, operand) for operand in operands])

    def part(self, side: str, t: Type, name: str) -> str:
        """The low or the high half of a variable."""
        if self.is_wide(t):
            return f"{name}.{side}"
        first = 0 if side == "low" else t.lanes // 2
        return self.pick(side, t, range(first, first + t.lanes // 2), name)

    def join(self, t: Type, low: str, high: str) -> str:
        if self.is_wide(t):
            return f"({self.type(t)}){{{low}, {high}}}"
        return self.pick("join", t.half, range(t.lanes), low, high)

    def pick(self, op: str, t: Type, positions: Sequence[int], *vectors: str) -> str:
        """Chosen lanes of one or two vectors. They and the result all fit the machine."""
        result, names = self.type(Type(t.dtype, len(positions))), "ab"[: len(vectors)]
        if t == Type("float64", len(positions)) and t.size == 64:
            # gcc takes some shuffles of eight doubles for ones within pairs, and picks wrong lanes.
            bits = (c_cast(self.type(t.signed), each) for each in vectors)
            return c_cast(result, self.pick(op, t.signed, positions, *bits))

        def lines() -> Lines:
            lanes = ", ".join(f"{names[at // t.lanes]}[{at % t.lanes}]" for at in positions)
            read = {names[at // t.lanes] for at in positions}
            unread = [f"(void){name};" for name in names if name not in read]
            return guarded(
                "defined(__clang__) || __GNUC__ >= 12",
                [f"return {call('__builtin_shufflevector', 'a', names[-1], *positions)};"],
                [*unread, f"return ({result}){{{lanes}}};"],
            )

        name = self.numbered(f"tx_{op}_{t.tag}", (len(vectors), *positions))
        return call(
            self.function(name, result, dict.fromkeys(names, self.type(t)), lines), *vectors
        )

    def render(self, kernel: str) -> str:
        """The definitions that `kernel` needs, each after those that it needs itself."""
        texts: dict[str, None] = {}

        def include(text: str) -> None:
            for name in self._mentioned(text):
                if name not in seen:
                    seen.add(name)
                    include(self._definitions[name])
                    texts[self._definitions[name]] = None

        seen: set[str] = set()
        include(kernel)
        pragmas = sorted(self._pragmas)
        short: list[str] = []  # these go first, in one paragraph
        for text in texts:
            needed = (self._definitions[name] for name in self._mentioned(text))
            if "\n" not in text and all(each is text or each in short for each in needed):
                short.append(text)
        sections = ["\n".join(pragmas), "\n".join(short), *(t for t in texts if t not in short)]
        return "\n\n".join(filter(None, sections))

    def _mentioned(self, text: str) -> Iterable[str]:
        return filter(self._definitions.__contains__, dict.fromkeys(_OUR_NAMES.findall(text)))
