"""Reading, writing and editing case files and evals, so that comments and layout survive."""
