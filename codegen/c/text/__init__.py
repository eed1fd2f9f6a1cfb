"""C as text: syntax, identifiers, and the definitions that precede a kernel."""
