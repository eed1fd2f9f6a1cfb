"""Schedules that are chosen by a cost model, and improved by measurement."""

from .scheduler import auto_schedule

__all__ = ["auto_schedule"]
