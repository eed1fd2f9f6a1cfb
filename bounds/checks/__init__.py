"""The proofs that make a schedule safe, and the run-time checks for what they leave open."""
