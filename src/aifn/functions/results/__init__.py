"""Turning what a tool returned into JSON, by its declared type."""
