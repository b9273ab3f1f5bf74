"""Calls that are kept as tests, in YAML files that people review and edit."""
