"""Snapshots of tools' schemas, and what a change to them means for callers."""
