"""Evals: whether a model answers a prompt with the right calls."""
