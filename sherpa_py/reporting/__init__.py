"""The frozen report on each target, and everything that is made from it."""
