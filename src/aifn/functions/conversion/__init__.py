"""Turning what a model sent into the values that a tool declared, exactly or not at all."""
