"""The record of a decision: how its values are written down and read back, and its file."""
