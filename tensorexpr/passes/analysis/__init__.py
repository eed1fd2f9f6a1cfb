"""What several passes ask about statements."""
