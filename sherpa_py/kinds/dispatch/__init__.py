"""The kind "dispatch": a parameterized batch job, which gets children for a backlog."""
