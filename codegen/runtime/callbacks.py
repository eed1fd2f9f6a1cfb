"""Python functions that kernels call by name, through `call_packed`."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..memory import Array
from ..source import Callback, CallbackArgument
from .interrupts import kept_interrupts
from .lending import Loan, MemoryWindow

_registry: dict[str, tuple[Callable[..., Any], Callable[[Array], Any] | None]] = {}


def register_func(
    func_name: str | Callable[..., Any],
    f: Callable[..., Any] | None = None,
    override: bool = False,
    *,
    wrap_array: Callable[[Array], Any] | None = None,
) -> Any:
    """Registers `f`. Also a decorator, with a name or bare, which takes the function's own.

    Kernels pass it their buffers as NumPy arrays, each through `wrap_array` if that is given.
    It may keep them, but the kernel sees only what it writes before it returns.
    """
    if callable(func_name) and hasattr(func_name, "__name__"):
        f = func_name
        func_name = f.__name__
    if not isinstance(func_name, str):
        raise ArgumentTypeError(f"register_func was given {func_name!r}. Give a name first.")
    name = func_name

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        if not callable(function):
            raise ArgumentTypeError(f"{name} is given {function!r}. Register a function.")
        if name in _registry and not override:
            raise ArgumentError(
                f"a function is already registered as {name}. Pass override=True to replace it."
            )
        _registry[name] = function, wrap_array
        return function

    return register if f is None else register(f)


def get_global_func(name: str, allow_missing: bool = False) -> Callable[..., Any] | None:
    """The function registered under `name`."""
    return None if allow_missing and name not in _registry else lookup(name)[0]


def lookup(name: str) -> tuple[Callable[..., Any], Callable[[Array], Any] | None]:
    """The function registered under `name`, and what wraps the arrays that it is passed."""
    if name not in _registry:
        raise ArgumentError(
            f"no function is registered as {name}. Register it in this process with register_func."
        )
    return _registry[name]


class _Value(ctypes.Union):
    _fields_ = (
        ("pointer", ctypes.c_void_p),
        ("integer", ctypes.c_int64),
        ("real", ctypes.c_double),
    )


CALLBACK_TYPE = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(_Value))


_call: ContextVar[tuple[Sequence[Array], Sequence[BaseException]]] = ContextVar(
    "call", default=((), ())
)
"""The arrays that the kernel now being called is given, and the interrupts of that call."""


@contextmanager
def serving(values: Sequence[Any]) -> Iterator[None]:
    """Surrounds a call, on these dense arguments, of a kernel that has callbacks."""
    # Ctrl-C that comes while C runs is raised on entry to the next callback, ahead of any `try`.
    with kept_interrupts(quiet_in=Dispatcher.__call__.__code__) as interrupts:
        token = _call.set(([each for each in values if isinstance(each, np.ndarray)], interrupts))
        try:
            yield
        finally:
            _call.reset(token)


class Dispatcher:
    """Serves the callbacks of one call of a kernel, and keeps the first exception among them."""

    def __init__(self, sites: Sequence[Callback]) -> None:
        self._sites = [(site.arguments, *lookup(site.name)) for site in sites]
        self._arrays, self._interrupts = _call.get()
        self.errors: list[BaseException] = []

    def __call__(self, site: int, values: Any) -> int:
        try:
            supply = iter(values)  # Python 3.10 handles a pending signal only after a call
            if not (self.errors or self._interrupts):
                self._serve(site, supply)
        except BaseException as error:  # it cannot unwind through C
            self.errors.append(error)
        return bool(self.errors or self._interrupts)

    def _serve(self, site: int, supply: Iterator[_Value]) -> None:
        arguments, function, wrap_array = self._sites[site]
        values = [_decode(argument, supply) for argument in arguments]
        loan = Loan([each for each in values if isinstance(each, MemoryWindow)], self._arrays)
        for at, value in enumerate(values):
            if isinstance(value, MemoryWindow):
                values[at] = wrap_array(loan.array(value)) if wrap_array else loan.array(value)
        function(*values)
        loan.settle()


def _decode(argument: CallbackArgument, supply: Iterator[_Value]) -> Any:
    value = next(supply)
    match argument.kind:
        case "integer":
            return value.integer % (1 << 64) if argument.dtype == "uint64" else value.integer
        case "real":
            return value.real
        case "text":
            return ctypes.string_at(value.pointer).decode()
    shape = tuple(next(supply).integer for _ in range(argument.rank))
    return MemoryWindow(value.pointer or 0, shape, argument.dtype)
