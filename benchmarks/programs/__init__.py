"""Programs without schedules."""
