"""From a typed callable to an `AIFunction`. Knows nothing of plugins, terminals or providers."""
