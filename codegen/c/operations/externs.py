"""What leaves a kernel: calls of the user's C and Python functions, and failures."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ....ir import dtypes
from ....ir.expr import Expr, ExternCall, Text
from ....ir.memory import Address, Failure
from ...source import CALLBACK_FAILED, FIRST_FAILURE, Callback, CallbackArgument
from ..text.names import REAL_FUNCTIONS
from ..text.prelude import Prelude, Type
from ..text.syntax import c_cast, call, declare
from . import float16

STATUS, CALLBACK = "tx_status", "tx_python"
"""The C variables that point to the kernel's status and to its callback."""
CALLBACK_TYPES = """\
#ifndef TENSOREXPR_CALLBACK_TYPES
#define TENSOREXPR_CALLBACK_TYPES
typedef union { void *pointer; int64_t integer; double real; } tx_value;
typedef int (*tx_callback)(int site, const tx_value *values);
#endif"""

_COMMENTS_AND_STRINGS = re.compile(r'/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_LOCAL_INCLUDE = re.compile(r'#\s*include\s*"')
_FIXED_ARGUMENTS = {"printf": 1, "dprintf": 2, "sprintf": 2, "snprintf": 3}
"""C's variadic functions are called by another convention than the rest."""


def _interface_type(c: Prelude, dtype: str) -> str:
    """The C type of a scalar that is passed to or from a function that has no declaration."""
    if dtype == "float16":
        return float16.passed_type(c)
    return "void" if dtype == "void" else c.type(Type.held(dtype))


def callback_type(c: Prelude) -> str:
    return c.define("tx_callback", CALLBACK_TYPES)


class Externs:
    def __init__(self, c: Prelude, user_source: str) -> None:
        self._c = c
        self._user_words = frozenset(
            re.findall(r"\w+", _COMMENTS_AND_STRINGS.sub(" ", user_source))
        )
        self._has_own_header = bool(_LOCAL_INCLUDE.search(user_source))
        self.failures: dict[Failure, int] = {}
        self.callbacks: dict[Callback, int] = {}

    def status_of(self, failure: Failure) -> int:
        return FIRST_FAILURE + self.failures.setdefault(failure, len(self.failures))

    def fail(self, status: object) -> str:
        """Records a status, unless some thread already has, and gives 0."""
        body = [
            "int success = 0;",
            "__atomic_compare_exchange_n(",
            "    status, &success, failure, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);",
            "return 0;",
        ]
        parameters = {"status": "int *", "failure": "int"}
        return call(self._c.function("tx_fail", "int", parameters, lambda: body), STATUS, status)

    def call(self, node: ExternCall, code: Mapping[Expr, str]) -> str:
        """`code` has the C of each argument, and of the extents of each address."""
        if node.packed:
            return self._call_python(node, code)
        arguments = [
            c_cast("void *", code[arg]) if isinstance(arg, Address) else code[arg]
            for arg in node.args
        ]
        if node.name in _FIXED_ARGUMENTS:
            arguments = [
                c_cast("int64_t", text) if arg.dtype in ("int64", dtypes.INDEX) else text
                for arg, text in zip(node.args, arguments, strict=True)
            ]
        name, real = node.name, _real_type(node.name)
        is_declared = name in self._user_words or (self._has_own_header and not real)
        takes_halves = not (is_declared or real)  # otherwise C converts, or there is no float16
        for at, arg in enumerate(node.args[: _FIXED_ARGUMENTS.get(name)]):
            if takes_halves and arg.dtype == "float16":
                arguments[at] = float16.to_passed(self._c, arguments[at])
        result = call(name if is_declared else self._alias(node), *arguments)
        if takes_halves and node.dtype == "float16":
            return float16.from_passed(self._c, result)
        if node.dtype == "void":
            return result
        return c_cast(self._c.type(Type.held(node.dtype)), result)

    def _alias(self, node: ExternCall) -> str:
        name, c = node.name, self._c
        real = _real_type(name)
        result = real or _interface_type(c, node.dtype)
        parameters = [
            real or ("const char *" if isinstance(arg, Text) else _interface_type(c, arg.dtype))
            for arg in node.args
        ]
        if name in _FIXED_ARGUMENTS:
            parameters[_FIXED_ARGUMENTS[name] :] = ["..."]
        return alias(c, name, result, parameters)

    def _call_python(self, node: ExternCall, code: Mapping[Expr, str]) -> str:
        arguments, values = [], []
        for arg in node.args:
            if isinstance(arg, Address | Text):
                values.append(f"{{.pointer = {c_cast('void *', code[arg])}}}")
            if isinstance(arg, Address):
                arguments.append(CallbackArgument("array", arg.buffer.dtype, len(arg.shape)))
                values += [f"{{.integer = {code[extent]}}}" for extent in arg.shape]
            elif isinstance(arg, Text):
                arguments.append(CallbackArgument("text"))
            elif dtypes.is_float(arg.dtype):
                arguments.append(CallbackArgument("real", arg.dtype))
                values.append(f"{{.real = {code[arg]}}}")
            else:
                arguments.append(CallbackArgument("integer", arg.dtype))
                values.append(f"{{.integer = {c_cast('int64_t', code[arg])}}}")
        site = self.callbacks.setdefault(Callback(node.name, tuple(arguments)), len(self.callbacks))
        parameters = {
            "python": callback_type(self._c),
            STATUS: "int *",
            "site": "int",
            "values": "const tx_value *",
        }
        body = [f"return python(site, values) ? {self.fail(CALLBACK_FAILED)} : 0;"]
        helper = self._c.function("tx_call_python", "int", parameters, lambda: body)
        array = f"(tx_value[]){{{', '.join(values) or '{0}'}}}"
        return call(helper, CALLBACK, STATUS, site, array)


def alias(c: Prelude, name: str, result: str, parameters: list[str], is_pure: bool = False) -> str:
    """Declares a function under a name that clashes with no header's, and that is no builtin's."""
    c.define("TX_QUOTE", "#define TX_QUOTE(text) #text")
    c.define("TX_SYMBOL", "#define TX_SYMBOL(prefix, name) __asm__(TX_QUOTE(prefix) name)")
    own = c.numbered("tx_extern", (name, result, is_pure, *parameters)) + f"_{name}"
    prototype = declare(result, call(own, *parameters or ["void"]))
    attribute = " __attribute__((const))" if is_pure else ""
    return c.define(
        own, f'extern {prototype} TX_SYMBOL(__USER_LABEL_PREFIX__, "{name}"){attribute};'
    )


def _real_type(name: str) -> str | None:
    """The one type that a function of libm takes and gives, whatever the call's own types are."""
    if name in REAL_FUNCTIONS:
        return "double"
    return "float" if name.endswith("f") and name[:-1] in REAL_FUNCTIONS else None
