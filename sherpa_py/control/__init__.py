"""Who leads, when each target is evaluated, and the one way in which a count is changed."""
