"""The half of the kind "size" that samples tasks and registers jobs."""
