"""Sizes past which a program is refused at once, rather than compiled for minutes."""

MAX_RANK = 32
MAX_STAGES = 4096
MAX_LOOP_DEPTH = 128
MAX_UNROLLED_STATEMENTS = 20_000
MAX_EXPRESSION_NODES = 200_000
MAX_BUFFER_BYTES = 1 << 47  # a process's whole address space
MAX_INDEX = (1 << 63) - 2 * MAX_BUFFER_BYTES  # with room to add a size
