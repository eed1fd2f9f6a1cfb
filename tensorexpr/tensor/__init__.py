"""What to compute: tensors, the operations that define them, and the DSL that builds both."""

from .broadcast import attach_operators

attach_operators()
