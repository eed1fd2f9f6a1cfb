"""Answers about schedules and expressions in TVM's terms. Lowering uses none of this."""
