"""Reads and writes users' files. This package is private, and never prints anything."""
