"""The error that ends a suite with a message and no traceback."""


class BenchError(Exception):
    """Data is missing or unfit, or an answer is wrong."""
