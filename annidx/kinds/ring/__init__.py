"""The ring-cover tree: a ball tree with particular splits."""
