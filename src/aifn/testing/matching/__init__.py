"""Comparing a value with what a case or an eval expects of it."""
