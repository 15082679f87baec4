"""Sherpa, a horizontal autoscaler for Nomad. Every module in this package is internal."""

__version__ = "1.0.0"
