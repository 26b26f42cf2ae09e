"""Compiled building blocks that all kinds share."""
