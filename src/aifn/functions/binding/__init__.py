"""Supplying the parameters that the model does not: context, services and dependencies."""
