"""Loop bounds and guards that visit exactly the points of a region."""
