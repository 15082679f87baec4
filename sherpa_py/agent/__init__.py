"""nomad-autoscaler's configuration: its files and flags, and what they mean to this server."""
