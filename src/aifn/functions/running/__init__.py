"""Running one call: on which thread, for how long, and what is closed afterwards."""
