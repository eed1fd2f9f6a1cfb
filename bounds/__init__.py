"""Everything that uses isl or sympy. What it hands out is IR or plain data."""
