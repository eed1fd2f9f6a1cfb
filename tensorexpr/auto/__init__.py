"""Schedules that are chosen by a cost model."""

from .scheduler import auto_schedule

__all__ = ["auto_schedule"]
