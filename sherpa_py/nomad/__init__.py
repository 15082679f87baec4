"""Talking to Nomad. Its wire shapes stay in here."""
