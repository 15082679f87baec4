"""Strategies: each turns one reading into a vote."""
