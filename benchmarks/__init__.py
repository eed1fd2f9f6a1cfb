"""The benchmark suite. Run it with `python -m benchmarks`; `harness` says how to add to it."""
