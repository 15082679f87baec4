"""The policy model, and reading it from meta and JSON."""
