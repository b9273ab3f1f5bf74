"""Saved cases, contracts, fuzzing and the pytest plugin."""
