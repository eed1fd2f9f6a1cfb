"""Regions counted and written out at given sizes, for reports and pictures. No build uses them."""
