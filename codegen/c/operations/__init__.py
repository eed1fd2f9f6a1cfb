"""Each operation of the IR in C, on scalars and on vectors."""
