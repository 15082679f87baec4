"""Metric sources: one file for each."""
