"""From loop IR to a kernel. A large program's groups go to the C compiler as they arrive."""

from __future__ import annotations

from ..ir.errors import LimitError
from ..ir.limits import MAX_BUFFER_BYTES
from ..ir.memory import Buffer
from ..ir.stmt import Function
from .c import Emitter
from .c.callees import Callee
from .memory import Array
from .runtime.kernel import Kernel, obstacle
from .signature import Signature, title_of
from .toolchain.options import Options
from .toolchain.units import Units

_MIN_UNIT_BYTES = 12_000
"""On less C than this, starting the compiler is a large part of its time."""


class Compilation:
    """A context in which to `add` each callee of `nest` once it is optimised, and then `finish`."""

    def __init__(self, nest: Function, options: Options) -> None:
        for param in nest.params:
            if isinstance(param, Buffer) and (param.constant_bytes or 0) > MAX_BUFFER_BYTES:
                raise LimitError(
                    f"the argument {param.name} would take {param.constant_bytes:,} bytes, more "
                    "than a process can address. Declare a smaller shape."
                )
        self._options, self._emitter = options, Emitter(nest, options.target)
        self._units = Units(title_of(nest.name), options, "parallel" in nest.body.symbols)
        # The user's C may define what must exist only once.
        self._is_divided = not nest.c_sources and obstacle(options) is None
        self._waiting: list[Callee] = []

    def __enter__(self) -> Compilation:
        return self

    def __exit__(self, *_: object) -> None:
        self._units.close()

    def add(self, callee: Function) -> None:
        self._waiting.append(self._emitter.callee(callee))
        if self._is_divided and sum(each.size for each in self._waiting) >= _MIN_UNIT_BYTES:
            self._start_unit()

    def finish(self, function: Function, weights: Array | None = None) -> Kernel:
        source = self._emitter.kernel(function)
        kernel = Kernel(Signature.of(function), source, self._options, weights)
        if not self._units.started:
            return kernel.prepare()
        self._start_unit()
        self._units.add(self._emitter.last_unit())
        return kernel.prepare(self._units.objects)

    def status(self) -> str:
        started = self._units.started
        done = sum(future.done() for future in started)
        return f"compiling C, {done} of {len(started)} files done" if started else "compiling C"

    def _start_unit(self) -> None:
        if self._waiting:
            self._units.add(self._emitter.unit(self._waiting))
            self._waiting = []
