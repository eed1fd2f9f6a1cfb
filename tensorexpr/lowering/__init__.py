"""From a schedule to the loop IR that `codegen` prints."""
