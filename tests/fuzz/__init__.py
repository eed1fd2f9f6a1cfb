"""The random tester: it writes programs and schedules as scripts, and judges their kernels."""
