"""`save_json` and `load_json`: a pickle inside JSON, which may name only our own IR classes."""

from __future__ import annotations

import base64
import io
import json
import pickle
from typing import Any

from ..ir.errors import ArgumentError
from ..ir.node import _unflatten

_PACKAGES = ("tensorexpr.ir.", "tensorexpr.tensor.", "tensorexpr.schedule.")


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_PACKAGES) and "." not in name:
            found = super().find_class(module, name)
            if found is _unflatten or (isinstance(found, type) and found.__module__ == module):
                return found
        raise pickle.UnpicklingError(f"it holds a {module}.{name}")


def save_json(node: Any) -> str:
    return json.dumps({"tensorexpr": base64.b64encode(pickle.dumps(node)).decode()})


def load_json(json_str: str) -> Any:
    """A copy of what was saved. As with any pickle, load only what you trust."""
    try:
        return _Unpickler(io.BytesIO(base64.b64decode(json.loads(json_str)["tensorexpr"]))).load()
    except (ValueError, LookupError, TypeError, EOFError, pickle.UnpicklingError) as error:
        raise ArgumentError(
            f"the text cannot be loaded: {error}. Pass what tensorexpr's save_json returned."
        ) from None
