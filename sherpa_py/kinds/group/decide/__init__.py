"""The decision for a task group."""
