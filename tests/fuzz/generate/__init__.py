"""Random programs, schedules and inputs."""
