"""Checks that need no server: of a cluster, and of files."""
