"""The `torch` package, which is an extra. The other modules take it from here."""

from ..ir.errors import MissingPackageError

try:
    import torch
except ImportError as error:
    raise MissingPackageError(
        f"to_torch needs the torch package ({error}). Install it with: pip install "
        "'tensorexpr[torch]'"
    ) from None

__all__ = ["torch"]
