"""Sparse rows, and the kind `inverted`, which searches them without making them dense."""
