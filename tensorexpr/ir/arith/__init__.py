"""Arithmetic: the operators' type rules, the normal form of indices, and bounds on their values."""
