"""Puts the core and the kinds together, elects the leader, and takes operators' commands."""
