"""Reading a callable: its signature, its annotations and its docstring."""
