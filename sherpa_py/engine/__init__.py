"""Collecting, deciding and acting for a whole fleet."""
