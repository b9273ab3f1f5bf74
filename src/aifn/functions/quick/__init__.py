"""The quick path: one pass of pydantic-core, with no guard in Python, for the types that allow it.

Its reader and its writer give `None` for whatever needs care or is at fault. The careful path then
decides, and words any error.
"""
