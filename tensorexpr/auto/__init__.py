"""Schedules that are chosen by a cost model."""

from .plan import data_tile
from .scheduler import auto_schedule

__all__ = ["auto_schedule", "data_tile"]
