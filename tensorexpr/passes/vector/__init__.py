"""Passes that make vector code, and improve it."""
