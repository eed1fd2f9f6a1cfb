"""A shared library as a Python callable: loading, arguments, threads and callbacks."""
