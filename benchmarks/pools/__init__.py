"""How well and how fast node pools are scaled: `python -m benchmarks.pools`."""
