"""Node pools as targets."""
