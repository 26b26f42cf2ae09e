"""Checks what callers pass, and converts it into what the engine expects."""
