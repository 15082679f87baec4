"""The `sherpa` command."""
