"""Python functions that kernels call by name, through `call_packed`."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..ir.errors import ArgumentError, ArgumentTypeError
from .memory import Array
from .source import Callback, CallbackArgument

_registry: dict[str, tuple[Callable[..., Any], Callable[[Array], Any] | None]] = {}


def register_func(
    func_name: str | Callable[..., Any],
    f: Callable[..., Any] | None = None,
    override: bool = False,
    *,
    wrap_array: Callable[[Array], Any] | None = None,
) -> Any:
    """Registers `f`. Also a decorator, with a name or bare, which takes the function's own.

    Kernels pass it NumPy views of their buffers, each through `wrap_array` if that is given.
    The views are valid only until it returns.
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


class Dispatcher:
    """Serves the callbacks of one call of a kernel, and keeps the first exception among them."""

    def __init__(self, sites: Sequence[Callback]) -> None:
        self._sites = [(site.arguments, *lookup(site.name)) for site in sites]
        self.errors: list[BaseException] = []

    def __call__(self, site: int, values: Any) -> int:
        if not self.errors:
            arguments, function, wrap_array = self._sites[site]
            try:
                supply = iter(values)
                function(*[_decode(argument, supply, wrap_array) for argument in arguments])
            except BaseException as error:  # it cannot unwind through C
                self.errors.append(error)
        return bool(self.errors)


def _decode(
    argument: CallbackArgument, supply: Iterator[_Value], wrap_array: Callable[[Array], Any] | None
) -> Any:
    value = next(supply)
    match argument.kind:
        case "integer":
            return value.integer % (1 << 64) if argument.dtype == "uint64" else value.integer
        case "real":
            return value.real
        case "text":
            return ctypes.string_at(value.pointer).decode()
    shape = [next(supply).integer for _ in range(argument.rank)]
    size = math.prod(shape) * np.dtype(argument.dtype).itemsize
    memory: Any = (ctypes.c_char * size).from_address(value.pointer) if size else bytearray()
    view = np.frombuffer(memory, argument.dtype).reshape(shape)
    return wrap_array(view) if wrap_array else view
