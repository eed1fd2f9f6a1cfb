"""The classical optimisations of expressions."""
