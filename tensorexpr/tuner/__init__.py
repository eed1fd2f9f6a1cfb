"""Automatic schedules improved by measurement, and the log that keeps them."""

from .tuning import load_tuned, tune

__all__ = ["load_tuned", "tune"]
