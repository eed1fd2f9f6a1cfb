"""What runs the cases, times them, and reports."""
