"""Snapshots of segments: searching them, changing them, and keeping them in a store."""
