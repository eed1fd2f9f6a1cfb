"""Index expressions as isl sets and back, and what can be proven with them."""
