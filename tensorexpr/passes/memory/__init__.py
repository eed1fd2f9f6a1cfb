"""Passes that decide where values live, and how they reach the caches."""
