"""The ball tree, which the triangle inequality alone can search."""
