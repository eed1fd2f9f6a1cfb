"""Which of a stage's points must run before which, and what follows for its loops and buffer."""
