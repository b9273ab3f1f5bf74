"""JSON text and JSON schemas. Nothing here knows about Python callables."""
