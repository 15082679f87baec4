"""The pure decision for a node pool."""
