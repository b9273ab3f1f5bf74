"""A fixed clock and recorded HTTP for saved cases."""
