"""What a program means, computed with NumPy.

It is the oracle for bounds, lowering and code generation, so it shares no logic with them.
"""

from .evaluator import evaluate

__all__ = ["evaluate"]
