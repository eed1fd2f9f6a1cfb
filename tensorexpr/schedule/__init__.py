"""How to compute: stages, their loops and their places."""
