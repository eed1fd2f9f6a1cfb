"""The versions that other compilers run."""
