"""Finding a project's tools for `aifn init`, by reading its files and running none of them."""
