"""tensorexpr: a compiler for tensor expressions."""
