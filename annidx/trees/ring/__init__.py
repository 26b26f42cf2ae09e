"""The splits that make a ball tree a ring-cover tree."""
