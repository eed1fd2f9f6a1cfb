"""The `onnx` package, which is an extra. The other modules take it from here."""

from ..ir.errors import MissingPackageError

try:
    import onnx
except ImportError as error:
    raise MissingPackageError(
        f"reading ONNX models needs the onnx package ({error}). "
        "Install it with: pip install 'tensorexpr[onnx]'"
    ) from None

__all__ = ["onnx"]
