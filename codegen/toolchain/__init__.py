"""From C to a shared library: the compiler, its options and the cache."""
