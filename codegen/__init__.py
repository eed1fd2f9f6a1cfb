"""From loop IR to a callable kernel: C, the compiler, the cache and the runtime."""
