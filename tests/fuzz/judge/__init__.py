"""What a built case is held against."""
