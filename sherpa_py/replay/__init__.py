"""Decides a recorded decision again, with no cluster."""
