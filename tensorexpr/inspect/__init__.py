"""Answers about schedules and kernels. Building uses none of this."""
