"""What adds and removes the machines of a pool."""
