"""Transformations of the loop IR. They know nothing of tensors or schedules."""
