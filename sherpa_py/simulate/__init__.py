"""Replaying a load history through the decision function, with no server."""
