"""Converting what a model sent to the values that a tool declared, exactly or not at all."""
