"""A schedule as lowering sees it: copied, resolved, and in exact arithmetic."""
