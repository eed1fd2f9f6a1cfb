"""Everything that asks isl or sympy. What it hands out is IR or plain data."""
