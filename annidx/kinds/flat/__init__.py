"""The flat index, which looks at every row."""
