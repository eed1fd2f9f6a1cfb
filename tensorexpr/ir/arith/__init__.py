"""The algebra of indices: their normal form, and bounds on their values."""
