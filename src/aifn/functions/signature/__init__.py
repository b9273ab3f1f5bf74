"""Reading a callable: its parameters, annotations and docstring, and the schemas of its types."""
