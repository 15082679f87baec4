"""The read-only web UI."""
