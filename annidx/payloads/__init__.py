"""Payloads: checking them, storing them as columns, and filtering on those columns."""
