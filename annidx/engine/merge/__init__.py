"""Merging segments: which are due, who runs each merge, and how its result is published."""
