"""Injects faults into clusters of Sherpa servers, and judges the outcome by Nomad's own records."""
