"""Schedules that are chosen by a cost model, and improved by measurement."""

from .scheduler import auto_schedule
from .tuning import load_tuned, tune

__all__ = ["auto_schedule", "load_tuned", "tune"]
